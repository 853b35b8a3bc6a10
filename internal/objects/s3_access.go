package objects

import (
	"context"
	"errors"
	"io/fs"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// CheckAccess finds out whether an object could be read and written now, and leaves it as it is.
func (s *S3) CheckAccess(ctx context.Context, name string) error {
	if _, err := s.Open(ctx, name, 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	u := &upload{ctx: ctx, store: s, name: name}
	return u.request(func(ctx context.Context, client *s3.Client) error {
		begun, err := client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: &s.bucket, Key: s.key(name)})
		if err == nil {
			u.id = begun.UploadId
			u.abort()
		}
		return err
	})
}
