package filter

import (
	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/env"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// withArithmetic returns CEL's standard library, with operators that mix whole numbers and fractions. JSON does not tell them apart,
// so by CEL's own rules price * 2 would have a result for the price 5, and none for 5.5.
func withArithmetic() []cel.EnvOption {
	var replaced []*env.Function
	var own []cel.EnvOption
	for _, operator := range []struct {
		name  string
		trait int
		apply func(a, b ref.Val) ref.Val
	}{
		{operators.Add, traits.AdderType, func(a, b ref.Val) ref.Val { return a.(traits.Adder).Add(b) }},
		{operators.Subtract, traits.SubtractorType, func(a, b ref.Val) ref.Val { return a.(traits.Subtractor).Subtract(b) }},
		{operators.Multiply, traits.MultiplierType, func(a, b ref.Val) ref.Val { return a.(traits.Multiplier).Multiply(b) }},
		{operators.Divide, traits.DividerType, func(a, b ref.Val) ref.Val { return fraction(a).(traits.Divider).Divide(fraction(b)) }},
	} {
		mixed := func(a, b ref.Val) ref.Val {
			if a.Type() == types.DoubleType || b.Type() == types.DoubleType {
				a, b = fraction(a), fraction(b)
			}
			return operator.apply(a, b)
		}
		replaced = append(replaced, env.NewFunction(operator.name))
		own = append(own, cel.Function(operator.name,
			cel.Overload("mixed"+operator.name, []*cel.Type{cel.DynType, cel.DynType}, cel.DynType), cel.SingletonBinaryBinding(mixed, operator.trait)))
	}
	return append([]cel.EnvOption{cel.StdLib(cel.StdLibSubset(env.NewLibrarySubset().AddExcludedFunctions(replaced...)))}, own...)
}

func fraction(value ref.Val) ref.Val {
	if whole, isWhole := value.(types.Int); isWhole {
		return types.Double(whole)
	}
	return value
}
