//! The amdkfd driver.
