package grammar

import (
	"fmt"
	"math/big"
	"slices"
)

// unenforced has the keywords that limit values in ways that rules cannot. Those that JSON Schema
// does not define, or defines as annotations, limit nothing.
var unenforced = []string{
	"not", "if", "contains", "patternProperties", "minProperties", "maxProperties", "dependencies", "dependentRequired",
	"dependentSchemas", "unevaluatedProperties", "unevaluatedItems", "uniqueItems", "$dynamicRef", "$recursiveRef",
}

func checkKeyword(keyword *value) error {
	idle := (keyword.name == "uniqueItems" && keyword.is('f')) || (keyword.name == "minProperties" && keyword.text == "0")
	if slices.Contains(unenforced, keyword.name) && !idle {
		return keyword.refuse("it cannot be enforced; remove it")
	}
	return nil
}

// keywordTypes has the type that each keyword is about.
var keywordTypes = map[string]typeSet{
	"minimum": numbers, "maximum": numbers, "exclusiveMinimum": numbers, "exclusiveMaximum": numbers, "multipleOf": numbers,
	"minLength": texts, "maxLength": texts, "pattern": texts, "format": texts,
	"items": arrays, "prefixItems": arrays, "minItems": arrays, "maxItems": arrays,
	"properties": objects, "required": objects, "additionalProperties": objects, "propertyNames": objects,
}

// narrowTypes applies the keywords that are about all types.
func (sh *shape) narrowTypes(keyword *value) error {
	switch keyword.name {
	case "type":
		names, allowed := keyword.members, typeSet(0)
		if !keyword.is('[') {
			names = []*value{keyword}
		}
		for _, name := range names {
			if !name.is('"') || typeNames[name.text] == 0 {
				return keyword.refuse(fmt.Sprintf("%.40q is not a type", name.text))
			}
			allowed |= typeNames[name.text]
		}
		if keyword.parent.get("nullable").is('t') {
			allowed |= nulls
		}
		sh.types, sh.likely = sh.types&allowed, allTypes
	case "const":
		sh.narrowEnum([]*value{keyword})
	case "enum":
		if !keyword.is('[') {
			return keyword.refuse("it must be a list")
		}
		sh.narrowEnum(keyword.members)
	default:
		sh.likely |= keywordTypes[keyword.name]
	}
	return nil
}

func (sh *shape) narrowEnum(values []*value) {
	kept, types := map[string]bool{}, typeSet(0)
	sh.values = nil
	for _, v := range values {
		if id := v.identity(); !kept[id] && (sh.enum == nil || sh.enum[id]) {
			kept[id], sh.values, types = true, append(sh.values, v), types|v.typeOf()
		}
	}
	sh.enum, sh.types, sh.likely = kept, sh.types&types, allTypes
}

// apply takes in a keyword about numbers, strings or the length of arrays.
func (r *resolver) apply(sh *shape, keyword *value) error {
	switch keyword.name {
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		return sh.numbers.narrow(keyword)
	case "minLength", "maxLength":
		return sh.text.length.narrow(keyword)
	case "minItems", "maxItems":
		return sh.size.narrow(keyword)
	case "pattern", "format":
		if !keyword.is('"') {
			return keyword.refuse("it must be a string")
		}
		allowed, err := r.language(keyword)
		if err == nil {
			sh.text, err = sh.text.and(r.work, allowed)
		}
		if err != nil {
			return keyword.refuse(err.Error())
		}
	}
	return nil
}

func (r *resolver) language(keyword *value) (l language, err error) {
	if keyword.name == "format" {
		return format(keyword.text)
	}
	l, known := r.patterns[keyword.text]
	if !known {
		l, err = schemaPattern(r.work, keyword.text)
		r.patterns[keyword.text] = l
	}
	return l, err
}

func (s *span) narrow(keyword *value) error {
	n := keyword.number()
	if n == nil || !n.IsInt() || n.Sign() < 0 {
		return keyword.refuse("it must be a whole number, 0 or more")
	}
	lower, huge := keyword.name[:3] == "min", n.Cmp(big.NewRat(maxCount, 1)) > 0
	switch {
	case lower && huge:
		return keyword.refuse(fmt.Sprintf("the limit is %d; lower it", maxCount))
	case lower:
		*s = s.and(span{int(n.Num().Int64()), unlimited})
	case huge:
		*s = s.and(span{0, maxCount})
	default:
		*s = s.and(span{0, int(n.Num().Int64())})
	}
	return nil
}
