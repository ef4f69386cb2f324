/* For Cortex-M. Its start-up crate fixes this file's name. */
MEMORY {
    FLASH : ORIGIN = 0x10000000, LENGTH = 512K
    RAM : ORIGIN = 0x38000000, LENGTH = 512K
}
