package chat

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

var directive = regexp.MustCompile(`%-?.`)

// timeLayouts maps strftime's letters to Go's layouts, for the C locale. The time that
// transformers formats has no zone, so z and Z give nothing.
var timeLayouts = map[string]string{
	"a": "Mon", "A": "Monday", "b": "Jan", "B": "January", "c": time.ANSIC, "d": "02", "D": "01/02/06",
	"e": "_2", "F": time.DateOnly, "H": "15", "I": "03", "j": "002", "m": "01", "M": "04", "p": "PM",
	"R": "15:04", "S": "05", "T": time.TimeOnly, "x": "01/02/06", "X": time.TimeOnly, "y": "06",
	"Y": "2006", "z": "", "Z": "", "%": "%",
}

// strftime formats t as Python does. The library's version takes plain words and digits in
// format for parts of a Go layout.
func strftime(t time.Time, format string) (text string, err error) {
	text = directive.ReplaceAllStringFunc(format, func(d string) string {
		letter, unpadded := strings.CutPrefix(d[1:], "-")
		layout, known := timeLayouts[letter]
		if !known {
			err = fmt.Errorf("strftime_now does not support %s", d)
		}
		field := t.Format(layout)
		for unpadded && len(field) > 1 && (field[0] == '0' || field[0] == ' ') {
			field = field[1:]
		}
		return field
	})
	return text, err
}
