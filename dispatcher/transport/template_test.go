package transport

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

func TestExpand(t *testing.T) {
	const refused = ""
	for _, test := range []struct{ template, name, want string }{
		{"http://host", "f", "http://host/"},
		{"HTTP://[::1]:80/a%2Fb/zname0q?x=%2F", "a/b", "http://[::1]:80/a%2Fb/zname0q?x=%2F"},
		{"https://{function.name}.svc:1/{function.name}/x?f={function.name}", "my_fn-2", "https://my_fn-2.svc:1/my_fn-2/x?f=my_fn-2"},
		{"http://host/{function.name}", "com.Cart:v1", "http://host/com.Cart:v1"},
		{"http://host/{function.name}", "a?b#c d%2F;é", "http://host/a%3Fb%23c%20d%252F%3B%C3%A9"},
		{"http://host/?f={function.name}", "a&b=c /", "http://host/?f=a%26b%3Dc%20%2F"},
		{"http://host/{function.name}", "..", refused},
		{"http://host/.{function.name}", ".", refused},
		{"http://host/{function.name}", "a/b", refused},
		{"http://host/{function.name}", `..\b`, refused},
		{"http://{function.name}.svc", "a.b", refused},
		{"http://{function.name}.svc", "a@b", refused},
		{"http://{function.name}", "a:1", refused},
		{"http://{function.name}:80", "2130706433", refused},
		{"http+unix:///run/{function.name}.sock", "../other", refused},
	} {
		template, err := parseTemplate(test.template)
		if err != nil {
			t.Fatalf("%s: %v", test.template, err)
		}
		got := refused
		if expanded, _, err := template.expand(test.name); err == nil {
			got = expanded.String()
		}
		if got != test.want {
			t.Errorf("%s with %q = %q, want %q", test.template, test.name, got, test.want)
		}
	}
}

func TestBadTemplates(t *testing.T) {
	for template, want := range map[string]string{
		"host:8000/fn":                "no known scheme",
		"ftp://host":                  "no known scheme",
		"http:///fn":                  "no host",
		"http://bücher.test":          "xn--",
		"http://host:99999":           "port",
		"http://host:{function.name}": "malformed",
		"http://${HOST}/":             "only variable",
		"http://host/{function.id}":   "only variable",
		"http+unix:///run/fn/path":    ".sock",
	} {
		if err := CheckURL(template); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", template, err, want)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("cart", "http://host/{function.name}")
	f.Add("../a?b=c&d#e", "http+unix:///{function.name}.sock/%41?a b")
	f.Fuzz(func(t *testing.T, name, anyTemplate string) {
		if template, err := parseTemplate(anyTemplate); err == nil {
			if _, _, err := template.expand("f"); err != nil && !strings.Contains(err.Error(), "host name") {
				t.Fatalf("a template passes its check, and then fails: %v", err)
			}
		}
		for _, host := range []string{"{function.name}.svc", "fn.svc"} {
			template, _ := parseTemplate("http://" + host + ":1/a/{function.name}/b?f={function.name}")
			expanded, _, err := template.expand(name)
			if err != nil || name == "" {
				continue
			}
			got, err := url.Parse(expanded.String())
			if err != nil {
				t.Fatal(err)
			}
			_, domain, _ := strings.Cut(got.Host, ".")
			cleaned := path.Clean(got.Path)
			if domain != "svc:1" || cleaned != "/a/"+name+"/b" || strings.Count(cleaned, "/") != 3 || len(got.Query()) != 1 || got.Query().Get("f") != name {
				t.Fatalf("%q leads to %s", name, got)
			}
		}
	})
}
