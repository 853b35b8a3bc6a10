package transport

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"unicode"
)

const octetStream = "application/octet-stream"

var (
	headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	// In place of a malformed Host header, net/http sends an empty one.
	hostHeader = regexp.MustCompile(`^[A-Za-z0-9._~%:\[\]-]*$`)
)

// CheckHeader reports what is wrong with one of [Config.Headers], without repeating its value.
func CheckHeader(name, value string) error {
	if !headerName.MatchString(name) {
		// A malformed name is often a name and its secret run together, so it is not repeated either.
		return errors.New("a header's name has a character that HTTP forbids: use letters, digits and -")
	}
	switch http.CanonicalHeaderKey(name) {
	case "Connection", "Content-Encoding", "Content-Length", "Trailer", "Transfer-Encoding", "Upgrade":
		return fmt.Errorf("the header %s is the worker's to set: remove it", name)
	case "Host":
		if !hostHeader.MatchString(value) {
			return errors.New("the header Host is malformed: write it as host or host:port, in ASCII")
		}
	}
	if strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
		return fmt.Errorf("the header %s has a line break or control character in its value: remove it", name)
	}
	return nil
}

func requestHeader(added map[string]string) (http.Header, error) {
	header := http.Header{
		"Accept":          {octetStream},
		"Accept-Encoding": {"gzip,deflate"},
		"Content-Type":    {octetStream},
		"User-Agent":      {"statefun"},
	}
	for name, value := range added {
		if err := CheckHeader(name, value); err != nil {
			return nil, err
		}
		header.Set(name, value)
	}
	return header, nil
}

// formatHead returns a request's first line and headers, short of Content-Length and the empty line.
func formatHead(request *http.Request, header http.Header) ([]byte, error) {
	bodiless := *request
	bodiless.Header, bodiless.Body, bodiless.ContentLength = header, nil, 0
	var text bytes.Buffer
	if err := bodiless.Write(&text); err != nil {
		return nil, err
	}
	head := bytes.Replace(text.Bytes(), []byte("\r\nContent-Length: 0\r\n"), []byte("\r\n"), 1)
	return bytes.TrimSuffix(head, []byte("\r\n")), nil
}
