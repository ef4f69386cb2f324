//! Runs AMDGPU kernels on any machine.
#![no_std]
