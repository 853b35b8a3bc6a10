package awsclient

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

func TestCredentialsThatFailAreSoughtAgainAtIntervals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		searches := 0
		none := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, io.EOF })
		k := NewKeyring(aws.Config{Credentials: none}, func(context.Context) (aws.Config, error) {
			if searches++; searches == 1 {
				return aws.Config{}, io.EOF
			}
			return aws.Config{Credentials: credentials.NewStaticCredentialsProvider("new", "test", "")}, nil
		})
		for range 3 {
			if _, err := k.Retrieve(t.Context()); !errors.Is(err, io.EOF) {
				t.Fatalf("got %v before the next search was due", err)
			}
		}
		for range 2 {
			time.Sleep(searchEvery)
			if keys, err := k.Retrieve(t.Context()); keys.AccessKeyID != "new" {
				t.Fatalf("got the key %q, %v", keys.AccessKeyID, err)
			}
		}
		if searches != 2 {
			t.Errorf("there were %d searches, want 2", searches)
		}
	})
}
