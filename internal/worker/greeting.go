package worker

import "fmt"

// greeting says where the worker is, and suggests a request that changes nothing. It suggests no message, since the
// module does not say which types a function takes, and one that it does not take would leave an address failing.
func (c *Config) greeting(url string) string {
	withToken := func(variable string) string {
		return fmt.Sprintf(`-H "Authorization: Bearer $%s" %s/v1/status`, variable, url)
	}
	var request string
	switch tokens := c.tokens(); {
	case !tokens.Any():
		request = url + "/v1/status"
	case tokens.Read != "":
		request = withToken(readTokenVariable)
	case tokens.Admin != "":
		request = withToken(adminTokenVariable)
	default:
		request = url + "/readyz"
	}
	return fmt.Sprintf("statefun is ready at %s, where a browser gets the console. To see how it is doing:\n\n  curl %s\n\n"+
		"To send a message to one of your functions, use the console or see: statefun send --help\n\n", url, request)
}
