// Each CPU gets its own dot product, whatever the host can run.

// RUN: qat compile %s -o %t.s --target=x86_64 --cpu=icelake-server && FileCheck %s --check-prefix=AVX512 < %t.s
// RUN: qat compile %s -o %t.s --target=x86_64 --cpu=alderlake && FileCheck %s --check-prefix=VNNI --implicit-check-not=zmm < %t.s
// RUN: qat compile %s -o %t.s --target=x86_64 --cpu=znver3 && FileCheck %s --check-prefix=AVX2 --implicit-check-not=vpdp < %t.s
// RUN: qat compile %s -o %t.s --target=x86_64 --cpu=x86-64 && FileCheck %s --check-prefix=SSE2 --implicit-check-not=ymm < %t.s
// RUN: qat compile %s -o %t.s --target=aarch64 --cpu=neoverse-v1 && FileCheck %s --check-prefix=I8MM < %t.s
// RUN: qat compile %s -o %t.s --target=aarch64 --cpu=neoverse-n1 && FileCheck %s --check-prefix=SDOT < %t.s
// RUN: qat compile %s -o %t.s --target=aarch64 --cpu=cortex-a53 && FileCheck %s --check-prefix=NEON --implicit-check-not=sdot < %t.s
// RUN: qat compile %s -o %t.s --target=riscv64 --cpu=spacemit-x60 && FileCheck %s --check-prefix=RVV < %t.s
// RUN: qat compile %s -o %t.s --target=wasm32-wasi && FileCheck %s --check-prefix=WASM < %t.s
// RUN: qat compile %s -o %t.s --target=thumbv7m-none-eabi && FileCheck %s --check-prefix=M3 --implicit-check-not=smlad < %t.s
// RUN: qat compile %s -o %t.s --target=thumbv7em-none-eabihf && FileCheck %s --check-prefix=M4 < %t.s
// RUN: qat compile %s -o %t.s --target=thumbv8.1m.main-none-eabihf && FileCheck %s --check-prefix=M55 < %t.s

// AVX512: vpdpbusd {{.*}}%zmm
// VNNI: {vex} vpdpbusd {{.*}}%ymm
// AVX2: vpmaddwd {{.*}}%ymm
// SSE2: pmaddwd
// I8MM: usmmla
// SDOT: sdot {{.*}}.4b[3]
// NEON: smlal
// RVV: vmacc.vx
// WASM: i32x4.dot_i16x8_s
// M3: mla
// M4: smlad
// M55: vmlava.s8

!x = !quant.uniform<u8:f32, 0.5:3>
!w = !quant.uniform<i8:f32, 0.5>
func.func @main(%x: tensor<12x64x!x>) -> tensor<12x32xi32> {
  %w = qat.constant dense<100> : tensor<64x32xi8> as tensor<64x32x!w>
  %0 = qat.matmul %x, %w : (tensor<12x64x!x>, tensor<64x32x!w>) -> tensor<12x32xi32>
  return %0 : tensor<12x32xi32>
}
