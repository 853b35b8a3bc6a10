package redisstore

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state/storetest"
)

// link is a client and what it has logged.
type link struct {
	*Client
	logs storetest.Logs
}

func openLink(t *testing.T, url string) *link {
	t.Helper()
	l := &link{}
	var err error
	l.Client, err = Connect(t.Context(), Options{URL: url, App: "app", Volatile: true, Logger: l.logs.Logger()})
	storetest.Must(t, err)
	t.Cleanup(func() { storetest.Must(t, l.Close()) })
	return l
}

var incrementScript = redis.NewScript("return redis.call('INCR', KEYS[#KEYS])")

func increment(keys ...string) *call {
	return &call{script: incrementScript, keys: keys}
}

func (l *link) wantCount(t *testing.T, want int64, keys ...string) {
	t.Helper()
	count := increment(keys...)
	if err := l.run(t.Context(), count); err != nil || count.reply.Val() != want {
		t.Fatalf("counted %v, %v; want %d", count.reply.Val(), err, want)
	}
}

func wantRefusal(t *testing.T, url string, want ...string) {
	t.Helper()
	_, err := Connect(t.Context(), Options{URL: url, App: "app"})
	storetest.WantError(t, err, want...)
	checkNoSecret(t, err)
}

func TestUnreachableRedis(t *testing.T) {
	t.Parallel()
	proxy := redistest.Start(t).Proxy()
	proxy.Cut()
	wantRefusal(t, "redis://:secret@"+proxy.Addr, proxy.Addr, "unreachable")
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "secret/1")
	for _, credentials := range []string{"", ":wrong-secret@"} {
		wantRefusal(t, "redis://"+credentials+server.Addr, server.Addr, "password")
	}
	l := openLink(t, "redis://:secret%2F1@"+server.Addr+"/3")
	l.wantCount(t, 1, "key")
	wantRefusal(t, "redis://:secret%2F1@"+server.Addr+"/99", "DB index is out of range")
	openLink(t, "redis://:secret%2F1@"+server.Addr).wantCount(t, 1, "key")
	if text := l.logs.String(); text == "" || strings.Contains(text, "secret") {
		t.Errorf("logged %q, want warnings and no password", text)
	}
	if host := l.LocalHost(); host != "127.0.0.1" {
		t.Errorf("LocalHost = %q", host)
	}
}

func TestTLSMistakes(t *testing.T) {
	t.Parallel()
	ours, theirs := redistest.NewCertificates(t), redistest.NewCertificates(t)
	server := ours.Start("--tls-auth-clients", "no")
	base := "rediss://:secret@" + server.Addr
	trusting := base + "?tls_ca=" + ours.CAFile
	openLink(t, trusting+"&tls_server_name="+redistest.ServerName).wantCount(t, 1, "key")
	wantRefusal(t, base+"?tls_ca="+theirs.CAFile, "not trusted", "tls_ca")
	wantRefusal(t, trusting+"&tls_server_name=other.test", "not trusted", "tls_server_name")
	wantRefusal(t, base+"?tls_ca="+t.TempDir()+"/secret", "tls_ca", "no such file")
	wantRefusal(t, base+"?tls_ca="+ours.KeyFile, "tls_ca", "no certificate")
	wantRefusal(t, trusting+"&tls_cert="+ours.CertFile+"&tls_key="+theirs.KeyFile, "tls_key", "does not match")

	server.Do("CONFIG", "SET", "tls-auth-clients", "yes")
	wantRefusal(t, trusting, "tls_cert")
	wantRefusal(t, trusting+"&tls_cert="+theirs.CertFile+"&tls_key="+theirs.KeyFile, "tls_cert")
}

func TestWrongSchemeGetsTheRightURL(t *testing.T) {
	t.Parallel()
	single, sentinel, node := redistest.Start(t).Addr, redistest.StartSentinel(t).Sentinels[0].Addr, redistest.StartCluster(t).Nodes[0].Addr
	for address, right := range map[string]string{
		single:   "redis://" + single,
		sentinel: "redis+sentinel://" + sentinel + "/" + redistest.MasterName,
		node:     "redis+cluster://" + node,
	} {
		for _, form := range []string{"redis://H", "redis://:secret@H/2", "redis+sentinel://H/main", "redis+cluster://H"} {
			if scheme, _, _ := strings.Cut(form, ":"); !strings.HasPrefix(right, scheme+":") {
				wantRefusal(t, strings.Replace(form, "H", address, 1), "use --redis "+right)
			}
		}
	}
}

func TestEvictingRedisIsRefusedWithoutConfig(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory-policy", "allkeys-lru", "--rename-command", "CONFIG", "")
	wantRefusal(t, server.URL(), "allkeys-lru", "noeviction")
}

func TestVersions(t *testing.T) {
	t.Parallel()
	storetest.WantError(t, serverInfo{"redis_version": "6.2.14"}.checkFit(), "6.2.14", "7.0")
	storetest.Must(t, serverInfo{"redis_version": "10.0.0", "maxmemory_policy": "volatile-lru"}.checkFit())
}

func (l *link) wantRisks(t *testing.T, want ...string) {
	t.Helper()
	text := l.logs.String()
	for _, risk := range want {
		if strings.Count(text, risk) != 1 || strings.Count(text, "weakens durability") != len(want) {
			t.Errorf("logged %s, want each of %q once and no other risk", text, want)
			return
		}
	}
}

func TestRisksAreReported(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string][]string{
		"--save=":                               {"saves nothing"},
		"--save 3600 1":                         {"since its last snapshot"},
		"--appendonly yes":                      {},
		"--appendonly yes --appendfsync always": {},
		"--appendonly yes --appendfsync no --no-appendfsync-on-rewrite yes": {"appendfsync is no", "no-appendfsync-on-rewrite"},
		"--appendonly yes --rename-command CONFIG HIDDEN":                   {"CONFIG GET is not allowed"},
	} {
		server := redistest.Start(t, strings.Split(strings.ReplaceAll(settings, "=", " ")+" --maxmemory 1gb", " ")...)
		openLink(t, server.URL()).wantRisks(t, append(want, "has no replica")...)
	}
}

func TestDefaultUserWhoCannotLoadTheFileIsRefused(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string][]string{
		"off":                {"default user"},
		"off ~* &* +@all":    {},
		"on >other ~* +ping": {"default user"},
	} {
		users := filepath.Join(t.TempDir(), "users.acl")
		worker := "user worker on >secret " + strings.ReplaceAll(documentedRule(t, "shop"), "shop", "app")
		storetest.Must(t, os.WriteFile(users, []byte("user default "+rule+"\n"+worker+"\n"), 0o600))
		server := redistest.Start(t, "--aclfile", users, "--appendonly", "yes", "--appendfsync", "always", "--maxmemory", "1gb")
		url := "redis://worker:secret@" + server.Addr
		openLink(t, url).wantRisks(t, append(want, "has no replica")...)
		if len(want) > 0 {
			wantRefusal(t, url, "default user", "+@all")
		} else {
			connect(t, Options{URL: url, App: "app"})
		}
	}
}

// documentedRule returns the ACL rule that the manual gives a user.
func documentedRule(t *testing.T, user string) string {
	t.Helper()
	manual, err := os.ReadFile("../../docs/redis.md")
	storetest.Must(t, err)
	_, rest, found := strings.Cut(string(manual), "ACL SETUSER "+user+" on >PASSWORD ")
	if !found {
		t.Fatalf("the manual has no rule for %s", user)
	}
	rule, _, _ := strings.Cut(rest, "\n")
	return rule
}

func TestDenialsNameTheDocumentedRule(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	url, rule := "redis://worker:secret@"+server.Addr, documentedRule(t, "shop")
	rule = strings.ReplaceAll(rule, "shop", "app")
	for _, lacking := range []string{" -info", " -eval"} {
		server.AddUser("worker", "secret", rule+lacking)
		wantRefusal(t, url, "denied access", "ACL rule "+rule)
	}
	server.AddUser("worker", "secret", rule)
	l := openLink(t, url)
	for _, key := range []string{"statefun:{app2}:app", "statefun:{app}:app"} { // One lacks the key, and one INCR.
		storetest.WantError(t, l.run(t.Context(), increment(key)), "denied access", "ACL rule "+rule)
	}
}
