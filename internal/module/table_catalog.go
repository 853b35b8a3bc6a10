package module

import (
	"errors"
	"slices"
	"strings"
)

// Catalog names a table in a catalog that speaks Iceberg's REST protocol.
type Catalog struct {
	URI, Warehouse string
	// Table has the levels of its namespace and then its name, with dots between.
	Table   string
	Headers map[string]string
	// Token is a bearer token. With a ClientSecret instead, tokens come from TokenURL or else from the catalog.
	Token, ClientID, ClientSecret, Scope, TokenURL string
}

func (l *loader) catalog(table *section, at Location) *Catalog {
	spec := table.optionalSection("catalog")
	if !table.has("catalog") {
		return nil
	}
	var config Catalog
	var kind, credential string
	required(spec, "type", &kind, oneOf("rest"))
	required(spec, "uri", &config.URI, catalogURL)
	optional(spec, "warehouse", &config.Warehouse, anyText)
	if required(spec, "table", &config.Table, catalogTable) {
		l.claim("catalog table", strings.TrimRight(config.URI, "/")+" "+config.Warehouse+" "+config.Table, at)
	}
	config.Headers = headers(spec.field("headers"))
	ifGiven(spec, "token", &config.Token, anyText)
	ifGiven(spec, "credential", &credential, anyText)
	spec.field("token").markSecret()
	spec.field("credential").markSecret()
	if credential == "" {
		spec.refuse("without a credential", "scope", "tokenUri")
		return &config
	}
	if config.Token != "" {
		spec.field("token").fail("the credential gets tokens of its own: remove one of the two")
	}
	optional(spec, "scope", &config.Scope, anyText)
	optional(spec, "tokenUri", &config.TokenURL, catalogURL)
	if config.ClientID, config.ClientSecret, _ = strings.Cut(credential, ":"); config.ClientSecret == "" {
		spec.field("credential").fail("it is not a client's id and secret: write ID:SECRET")
	}
	return &config
}

func catalogURL(text string) (string, error) {
	parsed, err := postURL(text)
	if err == nil && (parsed.User != nil || parsed.RawQuery != "") {
		err = errors.New("the URL has a user or a query: give those as token, credential, headers or warehouse")
	}
	return text, err
}

func catalogTable(text string) (string, error) {
	if levels := strings.Split(text, "."); len(levels) < 2 || slices.Contains(levels, "") {
		return "", errors.New("it needs a namespace and a name: write them with a dot between, as in shop.orders")
	}
	return text, nil
}
