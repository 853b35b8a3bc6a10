package workertest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
)

const chatText = `kind: io.statefun.endpoints.v2/http
spec: {functions: chat/room, urlPathTemplate: "${CHAT}", history: {all: true}}
---
kind: io.statefun.endpoints.v2/http
spec: {functions: chat/forgetful, urlPathTemplate: "${CHAT}", history: {keep: 0}}
---
kind: io.statefun.agent.v1/agent
spec:
  function: chat/agent
  actions: [{function: chat/room, listensTo: [io.statefun.types/string]}]
`

// Chat decides how the steps of [App.WithChat] end.
type Chat struct{ outcomes chan error }

// Fail makes the next attempt at a step fail, and Succeed lets it return. Neither waits.
func (c Chat) Fail()    { c.outcomes <- errors.New("the model is busy") }
func (c Chat) Succeed() { c.outcomes <- nil }

// WithChat adds chat/room, whose history has every message, and chat/forgetful, which is the same with no history. The first
// is also the action of the agent chat/agent.
//
// They take a string, and store it as "status". After "hello" that is all. After "remind" they send "hello" to the id "friend", and set a
// timer for it too. Any other text is the progress and the result of the step "answer", which waits for the [Chat]. They
// then publish it, and reply with it.
func (a *App) WithChat(t testing.TB) (*App, Chat) {
	t.Helper()
	chat := Chat{make(chan error, 100)}
	a.serve(t, "CHAT", chat.invoke, "chat/room", "chat/forgetful")
	return a.withModule(t, chatText), chat
}

func (c Chat) invoke(ctx statefun.Context, message statefun.Message) error {
	text := message.AsString()
	switch status.Set(ctx, text); text {
	case "remind":
		friend := statefun.Address{FunctionType: ctx.Self().FunctionType, Id: "friend"}
		ctx.Send(statefun.String.To(friend, "hello"))
		ctx.SendAfter(time.Hour, statefun.String.To(friend, "later"))
	case "hello":
		return nil
	default:
		if _, err := statefun.Step(ctx, "answer", text, func(ctx context.Context, _ string) (string, error) { return c.answer(ctx, text) }); err != nil {
			return err
		}
		statefun.Publish(ctx, statefun.String, text)
	}
	statefun.Reply(ctx, statefun.String, text)
	return nil
}

func (c Chat) answer(ctx context.Context, text string) (string, error) {
	statefun.Progress(ctx, statefun.String, text)
	select {
	case err := <-c.outcomes:
		return text, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
