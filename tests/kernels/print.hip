// HIP's buffered printf. The test step also runs the compiler's lowering of it on the host.
extern "C" __attribute__((device)) int printf(const char *, ...);

extern "C" __attribute__((global)) void print(int i, float f) {
    printf("plain: 100%%\n");
    printf("%*d|%lld|%s|%.2f\n", i, -i, -(1ll << 40), "eight ch", f);
    printf(i > 0 ? "chosen at run time %u\n" : "%d\n", i);
}
