package clients

import (
	"strconv"
	"testing"
)

// The agent has no right but to be the Pod's user, so whatever kubectl sent without the prefix would be refused.
func TestStreamsUnderAnAccountPrefix(t *testing.T) {
	t.Parallel()
	for _, forwarding := range []string{"impersonate", "token"} {
		t.Run(forwarding, func(t *testing.T) {
			t.Parallel()
			c := sharedCluster(t)
			user, agent, kubelet := c.tenant(t, "streams"), c.tenant(t, "agent"), c.startKubelet(t)
			c.pod(t, user.home, "app", kubelet.node)
			user.grant(t, user.home, stream, readPods)
			revoke := agent.grant(t, user.home, rule("impersonate", "", "serviceaccounts"))
			p := c.startProxy(t, proxyOptions{config: "forwarding: " + forwarding + "\n"})

			var sessions []*process
			for _, webSocket := range []bool{true, false} {
				server := p.url() + "/as/" + user.home + "/" + tenantAccount
				m := agent.terminal(t, server, "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+strconv.FormatBool(webSocket))
				session, stdin := m.interactive(t, "exec", "-i", "-n", user.home, "app", "--", "cat")
				expectEcho(t, session, stdin, "as the account")
				following := m.kubectl(t, "logs", "-f", "-n", user.home, "app")
				following.prints(t, "started")
				sessions = append(sessions, session, following)
			}

			revoke()
			for _, session := range sessions {
				_ = session.wait(t) // How kubectl words a cut stream is not the proxy's concern.
			}
			kubelet.awaitSessions(t, 0)

			streams := c.audited(t, func(entry auditEvent) bool {
				return entry.ObjectRef.Namespace == user.home && entry.ObjectRef.Subresource != "" && entry.ImpersonatedUser.Username != ""
			})
			verbs := map[string]bool{}
			for _, entry := range streams {
				verbs[entry.Verb+" "+entry.ObjectRef.Subresource] = true
				check(t, equal(entry.ImpersonatedUser.Username, user.user))
				check(t, equal(entry.User.Username == agent.user, forwarding == "token"))
			}
			// kubectl falls back to SPDY in silence. A WebSocket opens with GET, and SPDY with POST.
			check(t, equal(verbs["get exec"] && verbs["create exec"] && verbs["get log"], true))
		})
	}
}
