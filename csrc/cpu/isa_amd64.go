package cpu

// #include "cpu.h"
import "C"

import "github.com/klauspost/cpuid/v2"

func tunedISAs() (list []isa) {
	if !cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		return nil
	}
	if cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL, cpuid.AVX512VNNI) {
		list = append(list, isa{"avx512", &C.exoc_avx512})
	}
	return append(list, isa{"avx2", &C.exoc_avx2})
}
