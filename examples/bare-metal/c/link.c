/* C firmware that computes CRCs for a host, over a link. */
#include "board.h"

#include <aqlite/aqlite.h>

static aqlite_link_server_t server;

/* The arguments are the CRC's address, the data's, and its length. */
static hsa_status_t crc32(const hsa_kernel_dispatch_packet_t *packet, const void *arguments, const void *window,
                          void *data) {
    (void)packet, (void)data;
    const uint64_t *given = arguments;
    uint32_t crc;
    uint8_t piece[256];
    hsa_status_t status = aqlite_link_read(window, given[0], &crc, sizeof crc);
    crc = ~crc;
    for (uint64_t done = 0; done < given[2] && status == HSA_STATUS_SUCCESS; done += sizeof piece) {
        size_t size = given[2] - done < sizeof piece ? given[2] - done : sizeof piece;
        status = aqlite_link_read(window, given[1] + done, piece, size);
        for (size_t i = 0; i < size; i++) {
            crc ^= piece[i];
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xEDB88320 & -(crc & 1));
        }
    }
    crc = ~crc;
    return status == HSA_STATUS_SUCCESS ? aqlite_link_write(window, given[0], &crc, sizeof crc) : status;
}

static void beat(void) { aqlite_link_server_beat(&server); }

_Noreturn void core_main(size_t core) {
    static const aqlite_link_kernel_t kernels[] = {{"crc32", 24, crc32}};
    static const aqlite_link_offer_t offer = {
        .size = sizeof offer, .name = "rv32 checksums", .kernels = kernels, .kernel_count = 1,
        .heartbeat_timeout_ms = 10000, /* QEMU shares a busy machine. */
    };
    static const aqlite_link_transport_t transport = {
        .size = sizeof transport, .region = HOST_REGION, .region_bytes = HOST_REGION_BYTES,
        .now = board_now, .notify = board_notify_host, .wait = board_wait_for_host,
    };
    while (core != 0) board_wait(&(uint32_t){0}, 0, UINT64_MAX);
    MUST(aqlite_link_server_init(&server, &transport, &offer));
    board_tick(beat);
    for (;;) aqlite_link_server_step(&server, UINT64_MAX);
}
