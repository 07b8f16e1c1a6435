//! Exec plugins, as shell scripts.

use std::{
    fs,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::Instant;

use super::{
    exec::{Exec, Turns},
    plugin::Plugin,
};

/// Prints the token `tN` in its Nth run, after it has run the file `before`.
struct Script(TempDir);

impl Script {
    fn new(life: Option<Duration>) -> Self {
        let script = Self(TempDir::new().unwrap());
        let expiry = life.map(|life| jiff::Timestamp::try_from(SystemTime::now() + life).unwrap().to_string());
        script.write("output", &json!({"status": {"token": "tN", "expirationTimestamp": expiry}}).to_string());
        script.write("before", "");
        script
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    fn runs(&self) -> usize {
        self.read("runs").len()
    }

    fn exec(&self) -> Exec {
        let script = r#"cd "$0"; echo >> runs; . ./before; sed "s/tN/t$(($(wc -l < runs)))/" output"#;
        let config = json!({"apiVersion": "v", "command": "sh", "args": ["-c", script, self.0.path()]});
        Exec::new(serde_json::from_value(config).unwrap(), Turns::default()).unwrap()
    }

    async fn failure(&self) -> String {
        format!("{:#}", self.exec().run().await.err().expect("a failure"))
    }
}

/// The one token that many concurrent requests get.
async fn token(plugin: &Arc<Plugin>) -> String {
    let leases = join_all((0..50).map(|_| plugin.lease())).await;
    assert!(leases.iter().all(|lease| Arc::ptr_eq(lease, &leases[0])));
    leases[0].credential.authorization.as_ref().unwrap().to_str().unwrap().replace("Bearer ", "")
}

async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

/// Counts in real time, unlike the testbed's waits, which a skip would end.
async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let began = std::time::Instant::now();
    while !holds().await {
        assert!(began.elapsed() < testbed::PATIENCE, "still waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn a_token_is_renewed_ahead_of_its_expiry_without_a_wait() {
    let script = Script::new(Some(Duration::from_secs(900)));
    let plugin = Plugin::start(script.exec()).await.unwrap();
    skip(780).await;
    assert_eq!((token(&plugin).await, script.runs()), ("t1".into(), 1));
    skip(61).await;
    script.write("before", "until [ -e go ]; do sleep 0.01; done");
    assert_eq!(token(&plugin).await, "t1");
    script.write("go", "");
    until("the renewal", async || token(&plugin).await == "t2").await;
    assert_eq!(script.runs(), 2);
}

#[tokio::test]
async fn requests_share_one_run_after_an_expiry_or_a_refusal() {
    let script = Script::new(Some(Duration::from_secs(900)));
    let plugin = Plugin::start(script.exec()).await.unwrap();
    let early = Instant::now();
    skip(901).await;
    assert_eq!(token(&plugin).await, "t2");

    skip(20).await;
    plugin.note_refused(early);
    assert_eq!(token(&plugin).await, "t2", "that refusal was of the first token");
    plugin.note_refused(Instant::now());
    assert_eq!((token(&plugin).await, script.runs()), ("t3".into(), 3));
}

#[tokio::test]
async fn a_plugin_that_fails_or_is_always_refused_gets_a_pause() {
    for before in ["exit 1", ""] {
        let script = Script::new(None);
        let plugin = Plugin::start(script.exec()).await.unwrap();
        script.write("before", before);
        skip(86_400).await;
        assert_eq!((token(&plugin).await, script.runs()), ("t1".into(), 1), "it has no expiry");
        plugin.note_refused(Instant::now());
        let second = token(&plugin).await;
        assert_eq!(second, if before.is_empty() { "t2" } else { "t1" });

        tokio::time::pause();
        for _ in 0..100 {
            plugin.note_refused(Instant::now());
            assert_eq!(token(&plugin).await, second);
        }
        tokio::time::resume();
        script.write("before", "");
        skip(10).await;
        until("a third run", async || token(&plugin).await == "t3").await;
    }
}

#[tokio::test]
async fn a_plugin_that_hangs_is_killed_with_its_children() {
    let script = Script::new(None);
    script.write("before", "sleep 600 & echo $! > child; wait");
    let exec = script.exec();
    let (outcome, ()) = tokio::join!(exec.run(), async {
        until("its start", async || script.read("child").ends_with('\n')).await;
        skip(30).await;
    });
    assert!(format!("{:#}", outcome.err().unwrap()).ends_with("did not finish within 30 s"));
    let status = format!("/proc/{}/status", script.read("child").trim());
    until("its child's end", async || fs::read_to_string(&status).map_or(true, |it| it.contains("zombie"))).await;
}

#[tokio::test]
async fn a_plugin_is_told_that_nobody_can_answer_it() {
    let script = Script::new(None);
    script.write("before", r#"echo "$KUBERNETES_EXEC_INFO" > info; cat"#);
    script.exec().run().await.unwrap();
    let info: Value = serde_json::from_str(&script.read("info")).unwrap();
    assert_eq!(info, json!({"apiVersion": "v", "kind": "ExecCredential", "spec": {"interactive": false}}));
}

#[tokio::test]
async fn bad_output_is_named_and_not_quoted() {
    let script = Script::new(None);
    for (output, cause) in [
        ("s3cret", "did not print an ExecCredential"),
        (r#"{"token": "s3cret"}"#, "with a status"),
        (r#"{"status": {"token": ""}}"#, "neither a token nor a certificate"),
        (r#"{"status": {"token": "s3cret\nmore"}}"#, "a line break"),
        (r#"{"status": {"clientKeyData": "s3cret"}}"#, "only one of"),
        (r#"{"status": {"token": "s3cret", "expirationTimestamp": "soon"}}"#, "expirationTimestamp"),
    ] {
        script.write("output", output);
        let failure = script.failure().await;
        assert!(failure.contains(cause) && !failure.contains("s3cret"), "{failure}");
    }
    for (before, cause) in [("exit 3", "exit status: 3"), ("exec yes", "more than 1 MiB")] {
        script.write("before", before);
        assert!(script.failure().await.contains(cause));
    }
}
