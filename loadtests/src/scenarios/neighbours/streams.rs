//! Rows in which the greedy tenant holds many streams.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::gauges::Limits;
use super::requests::{LIST, grab, insist, open};
use super::stage::Stage;
use super::trial::{Setting, Trial};
use crate::objects::object_name;
use crate::usage::MIB;

/// Leaves lists and initial states of large objects unread, while the objects change.
pub async fn unread(stage: &Stage<'_>, name: &str) -> Result<()> {
    let (objects, rounds, each_round) = stage.lab.size((4, 10, 100), (2, 1, 4));
    stage.store_large(objects).await?;
    let limits = Limits { buffered_bytes: 16.0 * MIB, ..Limits::DEFAULT };
    let trial = Trial::start(stage, name, Setting { limits, ..Setting::DEFAULT }).await?;
    let load = async {
        let mut streams = Vec::new();
        for _ in 0..rounds {
            // The window that HTTP/2 starts with. A larger one would let the client's buffers take the responses.
            let client = trial.client(&stage.greedy).with_window(65_535);
            let ask = async |n: usize| open(&client, &format!("{LIST}&watch={}", n % 2 == 1)).await;
            streams.extend(grab(each_round, 16, Duration::from_secs(10), ask).await);
            for index in 0..objects {
                stage.touch(index).await?;
            }
        }
        Ok(streams)
    };
    let admitted = trial.beside_quiet_unread(load, Vec::len).await?.held.len();
    trial.record("admitted of the greedy tenant's", "streams", None, admitted as f64);
    stage.clear().await
}

/// Holds watches whose 32 terms must all be looked up, and writes an object with 1,000 labels.
pub async fn selectors(stage: &Stage<'_>, name: &str) -> Result<()> {
    const EACH_CONNECTION: usize = 1000;
    let (watches, writes): (usize, _) = stage.lab.size((10_000, 100), (10, 2));
    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let clients: Vec<_> = (0..watches.div_ceil(EACH_CONNECTION)).map(|_| trial.client(&stage.greedy)).collect();
    let watch = async |n: usize| {
        let mut target = format!("{}?watch=true&resourceVersion=0&labelSelector=", stage.greedy_config_maps());
        for term in 0..31 {
            let _ = write!(target, "!label-{}-{n},", term * 31);
        }
        insist(&clients[n / EACH_CONNECTION], &(target + "missing")).await
    };
    let load = async {
        let held = grab(watches, 16, Duration::from_secs(30), watch).await;
        let labels: Map<_, _> = (0..1000).map(|number| (format!("label-{number}"), Value::from("x"))).collect();
        let object = json!({"metadata": {"name": object_name(0), "labels": labels}});
        stage.lab.create(&stage.greedy_config_maps(), &object).await?;
        for _ in 0..writes {
            tokio::join!(stage.touch(0), tokio::time::sleep(Duration::from_millis(50))).0?;
        }
        Ok(held)
    };
    let held = trial.beside_quiet(load).await?.held.len();
    trial.record("opened by the greedy tenant", "watches", None, held as f64);
    stage.clear().await
}
