package transport

import (
	"crypto/tls"
	"crypto/x509"
)

func tlsConfig(config Config) *tls.Config {
	result := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		RootCAs:            config.RootCAs,
		ClientSessionCache: tls.NewLRUClientSessionCache(0),
	}
	if certificate := config.ClientCertificate; certificate != nil {
		result.Certificates = []tls.Certificate{*certificate}
	}
	if config.RootCAs != nil && config.AnyHostname {
		// StateFun never checks the name, so certificates made for it often have the wrong one. crypto/tls
		// can only skip the chain and the name together.
		result.InsecureSkipVerify = true
		result.VerifyConnection = func(state tls.ConnectionState) error {
			return verifyChain(state.PeerCertificates, config.RootCAs)
		}
	}
	return result
}

// verifyChain relies on crypto/tls to refuse a server that shows no certificate.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
