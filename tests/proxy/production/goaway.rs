//! Connections that the API server closes under the proxy. Only a request that it did not process is sent again.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;
use testbed::{Balancer, ControlPlane, Relay, eventually};

use super::traffic::{KEPT, MayWait, TOO_LARGE_TO_KEEP, Traffic, is_put_off};
use crate::scene::{Interceptor, Verdict, expect_status, names};
use crate::tenants::support::{Team, expect_added, follow};

/// Each makes the proxy dial again. With eight callers, most of them cross a request.
const GOAWAYS: u64 = 25;

#[tokio::test]
async fn goaway_fails_no_call_and_repeats_no_write() -> Result<()> {
    let cluster = ControlPlane::builder().start().await?;
    // The test's own clients retry nothing, so they keep to the first server.
    let server = cluster.add_api_server(&["--goaway-chance=0.02"]).await?;
    let (balancer, team) = (Balancer::unchecked(&[&server]).await?, Traffic::onboard(&cluster).await?);
    let config = "resources: {secrets: {cache: forward}}\n";
    let proxy = crate::proxy().config(config).upstream(balancer.address()).start(&cluster).await?;
    let traffic = Traffic::new(&cluster, team, &proxy).await?;
    let keys = format!("{}?fieldSelector=metadata.name%3Dkey&watch=1", traffic.team.secrets());
    let mut forwarded = traffic.client.watch(&keys).await?;

    let before = balancer.accepted();
    let enough = async {
        for count in 1..=GOAWAYS {
            eventually("the server's next GOAWAY", || async {
                ensure!(balancer.accepted() >= before + count, "{} new connections", balancer.accepted() - before);
                Ok(())
            })
            .await?;
        }
        Ok(())
    };
    traffic.during(MayWait::LargeBodies, enough).await?;

    cluster.create(&traffic.team.secrets(), &json!({"metadata": {"name": "key"}})).await?;
    expect_added(&mut forwarded, "key").await?;
    traffic.check().await
}

/// A real GOAWAY mostly comes before much of a body has been sent. This refusal comes after all of it.
#[tokio::test]
async fn a_refused_write_is_sent_again_if_its_body_was_kept() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    for (padding, room, is_kept) in [(KEPT, "16Mi", true), (TOO_LARGE_TO_KEEP, "16Mi", false), (KEPT, "64Ki", false)] {
        let team = Team::onboard(cluster).await?;
        let (own, is_first) = (team.secrets(), AtomicBool::new(true));
        let judge = move |target: &str, _: &[u8]| {
            if target == own && is_first.swap(false, SeqCst) { Verdict::Refuse } else { Verdict::Pass }
        };
        let upstream = Interceptor::start(cluster, judge).await?;
        let config = json!({"defaults": {"limits": {"bufferedBytes": room}}});
        let proxy = upstream.proxy().config(&config.to_string()).start(cluster).await?;
        let body = " ".repeat(padding) + r#"{"metadata": {"generateName": "once-"}}"#;
        let write = team.client(&proxy).request(Method::POST, &team.secrets()).body("application/json", body);

        let reply = write.send().await?;
        assert!(if is_kept { reply.status == 201 } else { is_put_off(&reply) }, "{padding} bytes in {room}: {reply}");
        let stored = names(&cluster.admin().get(&team.secrets()).json().await?);
        assert_eq!(stored.len(), usize::from(is_kept), "{padding} bytes in {room}");
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    StreamReset,
    ConnectionCut,
    /// The GOAWAY counts the write among the requests that the server has taken.
    CutAfterGoaway,
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_is_not_repeated() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    for loss in [Loss::StreamReset, Loss::ConnectionCut, Loss::CutAfterGoaway] {
        let team = Team::onboard(cluster).await?;
        let own = team.secrets();
        let verdict = move || if loss == Loss::StreamReset { Verdict::Reset } else { Verdict::Swallow };
        let judge = move |target: &str, _: &[u8]| if target == own { verdict() } else { Verdict::Pass };
        let upstream = Interceptor::start(cluster, judge).await?;
        let relay = Relay::start(upstream.server.address).await?;
        let proxy = crate::proxy().upstream(relay.address()).start(cluster).await?;
        let (client, mut stored) = (team.client(&proxy), follow(&cluster.admin(), &team.secrets()).await?);

        let lose_answer = async {
            stored.change().await?;
            if loss == Loss::CutAfterGoaway {
                let before = relay.accepted();
                upstream.server.go_away();
                eventually("the proxy to hear of the GOAWAY", || async {
                    client.get("/version").send().await?.ok()?;
                    ensure!(relay.accepted() > before, "it has not dialled again");
                    Ok(())
                })
                .await?;
            }
            if loss != Loss::StreamReset {
                relay.cut();
            }
            Ok(())
        };
        let write = client.post(&team.secrets(), &json!({"metadata": {"generateName": "once-"}})).send();
        let (reply, ()) = tokio::try_join!(write, lose_answer)?;

        assert!(expect_status(&reply, 502)?.contains("may have taken effect"), "{loss:?}: {reply}");
        assert_eq!(reply.header("retry-after"), None, "{loss:?}");
        assert_eq!(upstream.seen(&team.secrets()).len(), 1, "{loss:?}");
    }
    Ok(())
}
