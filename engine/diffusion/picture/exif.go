package picture

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// exifOf finds the EXIF data in a file whose signature was checked, and reports whether the file's end is there.
var exifOf = map[Format]func(file []byte) (exif []byte, whole bool){JPEG: exifOfJPEG, PNG: exifOfPNG, WebP: exifOfWebP}

var exifMark = []byte("Exif\x00\x00")

// The kinds of a JPEG's segments.
const app1, scan, end = 0xe1, 0xda, 0xd9

// segmentsOf yields a JPEG's up to its end, each with its marker and size. It passes over what lies between, such as the data of scans.
func segmentsOf(file []byte) iter.Seq2[byte, []byte] {
	const marker, firstRestart, lastRestart = 0xff, 0xd0, 0xd7
	return func(yield func(kind byte, segment []byte) bool) {
		for file = file[2:]; len(file) >= 2; {
			kind, size := file[1], 1
			switch {
			case file[0] != marker || kind == marker || kind == 0 || kind >= firstRestart && kind <= lastRestart:
			case kind == end:
				yield(end, file[:2])
				return
			case len(file) < 4:
				return
			default:
				if size = 2 + int(binary.BigEndian.Uint16(file[2:])); size > len(file) || !yield(kind, file[:size]) {
					return
				}
			}
			file = file[size:]
		}
	}
}

func scansIn(file []byte) (count int) {
	for kind := range segmentsOf(file) {
		if kind == scan {
			count++
		}
	}
	return count
}

func exifOfJPEG(file []byte) (exif []byte, whole bool) {
	for kind, segment := range segmentsOf(file) {
		if whole = kind == end; kind == app1 && exif == nil && len(segment) > 4 && bytes.HasPrefix(segment[4:], exifMark) {
			exif = segment[4:]
		}
	}
	return exif, whole
}

func exifOfPNG(file []byte) (exif []byte, whole bool) {
	for file = file[8:]; len(file) >= 12; {
		kind, size := string(file[4:8]), int(binary.BigEndian.Uint32(file))
		if kind == "IEND" || 12+size > len(file) {
			return exif, kind == "IEND"
		} else if kind == "eXIf" {
			exif = file[8 : 8+size]
		}
		file = file[12+size:]
	}
	return nil, false
}

func exifOfWebP(file []byte) (exif []byte, whole bool) {
	whole = 8+int(binary.LittleEndian.Uint32(file[4:])) <= len(file)
	for file = file[12:]; len(file) >= 8; {
		size := int(binary.LittleEndian.Uint32(file[4:]))
		if string(file[:4]) == "EXIF" {
			return file[8:min(8+size, len(file))], whole
		}
		file = file[min(8+size+size%2, len(file)):]
	}
	return nil, whole
}

// orientationIn reads the first directory of a TIFF structure. As in viewers, damaged data turns nothing.
func orientationIn(exif []byte) int {
	const tag, entryBytes = 0x112, 12
	if exif = bytes.TrimPrefix(exif, exifMark); len(exif) < 8 {
		return 1
	}
	var order binary.ByteOrder = binary.BigEndian
	if exif[0] == 'I' {
		order = binary.LittleEndian
	}
	directory := int(order.Uint32(exif[4:]))
	for i, at := 0, directory+2; at+entryBytes <= len(exif) && i < int(order.Uint16(exif[directory:])); i, at = i+1, at+entryBytes {
		if value := order.Uint16(exif[at+8:]); order.Uint16(exif[at:]) == tag && value >= 1 && value <= 8 {
			return int(value)
		}
	}
	return 1
}
