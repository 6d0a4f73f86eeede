package cpu

// #include "cpu.h"
import "C"

import "golang.org/x/sys/cpu"

func tunedISAs() []isa {
	if !cpu.ARM64.HasASIMDDP {
		return nil
	}
	return []isa{{"neon", &C.exoc_neon}}
}
