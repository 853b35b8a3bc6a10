// Package awstest keeps tests away from AWS.
package awstest

import (
	"os"
	"strings"
	"sync"
)

// Isolate hides the user's AWS variables and files, and the instance's metadata, from this process and its children.
// Only the first call does anything, so variables that are set after it stay.
var Isolate = sync.OnceFunc(func() {
	// Neither call can fail with these names.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull} {
		_ = os.Setenv(name, value)
	}
})
