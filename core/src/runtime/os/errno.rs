//! The error numbers with which the amdkfd driver answers. They are Linux's generic ones.

/// One of the numbers below, or another of the OS's.
pub type Errno = core::ffi::c_int;

macro_rules! numbers {
    ($($name:ident = $number:literal,)*) => {
        $(
            #[doc = concat!("Linux's `", stringify!($name), "`.")]
            #[allow(dead_code, reason = "which numbers are met depends on the features")]
            pub const $name: Errno = $number;
        )*
    };
}

numbers! {
    EPERM = 1,
    ENOENT = 2,
    EINTR = 4,
    EIO = 5,
    ENXIO = 6,
    EAGAIN = 11,
    ENOMEM = 12,
    EACCES = 13,
    EFAULT = 14,
    EBUSY = 16,
    EEXIST = 17,
    ENODEV = 19,
    EINVAL = 22,
    ENAMETOOLONG = 36,
    ETIME = 62,
    EOPNOTSUPP = 95,
    EADDRINUSE = 98,
    EALREADY = 114,
}
