package api

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/protocol"
)

// During a reload the dispatcher may already have a private endpoint that the check's module lacks.
func TestAFunctionThatTheCheckDoesNotKnowIsNotLeftToTheDispatcher(t *testing.T) {
	submission := dispatcher.Submission{Target: protocol.Address{Type: protocol.TypeName{Namespace: "shop", Name: "new"}}}
	refused := keyring(nil).checkPrivate(httptest.NewRequest(http.MethodPost, "/", nil), &routes.Table{}, submission)
	if refused == nil || !errors.Is(refused, dispatcher.ErrNoEndpoint) {
		t.Errorf("got %v", refused)
	}
}
