; A kernel with room for only 56 bytes of hidden arguments, as some front ends ask, and with a
; bound on its workgroups.
target triple = "amdgcn-amd-amdhsa"

declare ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()

define amdgpu_kernel void @bounded(ptr addrspace(1) %out) #0 {
  %hidden = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
  %count = load i32, ptr addrspace(4) %hidden
  store i32 %count, ptr addrspace(1) %out
  ret void
}

attributes #0 = { "amdgpu-implicitarg-num-bytes"="56" "amdgpu-max-num-workgroups"="4,2,1" }
