package transport

import "testing"

func TestAHostHeaderMustBeAHost(t *testing.T) {
	for value, valid := range map[string]bool{
		"functions.test": true, "my_fn-2.test:8000": true, "[::1]:8000": true,
		"http://functions.test": false, "functions.test/fn": false, "functions test": false,
	} {
		if err := CheckHeader("host", value); (err == nil) != valid {
			t.Errorf("%q: error = %v, want valid = %v", value, err, valid)
		}
	}
}
