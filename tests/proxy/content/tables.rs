//! What kubectl prints for a tenant's share.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use testbed::eventually;

use crate::scene::{Scene, TABLE, list_and_watch};

/// The cells of each line, less the column AGE, whose seconds are returned apart.
fn cells(printed: &str) -> Result<(Vec<Vec<&str>>, Vec<u64>)> {
    let mut lines: Vec<Vec<_>> = printed.lines().map(|line| line.split_whitespace().collect()).collect();
    let column = lines.first().and_then(|head| head.iter().position(|name| *name == "AGE")).context("no AGE")?;
    let ages = lines.iter_mut().skip(1).map(|line| Ok(humantime::parse_duration(line.remove(column))?.as_secs()));
    let ages = ages.collect::<Result<_>>()?;
    Ok((lines, ages))
}

#[tokio::test]
async fn kubectl_prints_the_servers_columns_and_a_true_age() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    scene.let_alice_read(a, &["pods"]).await?;
    let proxy = scene.proxy().await?;
    // The feed caches each row at the age of 0s.
    let (_, _feed) = list_and_watch(&proxy.client(&scene.alice.token), "/api/v1/pods").await?;
    let pod =
        json!({"metadata": {"name": "web"}, "spec": {"nodeName": "n1", "containers": [{"name": "c", "image": "i"}]}});
    for namespace in [a, b] {
        cluster.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod).await?;
    }
    let (admin, kubeconfig) =
        (cluster.admin_kubeconfig(), cluster.kubeconfig(&proxy.endpoint(), &scene.alice.token, None)?);
    let only_a = format!("--field-selector=metadata.namespace={a}");
    let direct = |extra| cluster.kubectl(&admin).args(["get", "pods", "-A", &only_a, extra]).run();
    eventually("the Pod to age", || async {
        ensure!(cells(&direct("-A").await?)?.1[0] >= 3);
        Ok(())
    })
    .await?;

    for extra in ["-A", "-o=wide", "--chunk-size=1"] {
        let (expected, printed) =
            (direct(extra).await?, cluster.kubectl(&kubeconfig).args(["get", "pods", "-A", extra]).run().await?);
        let ((expected, earlier), (printed, ages)) = (cells(&expected)?, cells(&printed)?);
        assert_eq!(printed, expected);
        assert!(ages[0] >= earlier[0]);
    }

    // For one name kubectl asks the watch for the initial row too.
    let by_name = format!("/api/v1/namespaces/{a}/pods?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dweb");
    let mut rows = proxy.client(&scene.alice.token).get(&by_name).accept(TABLE).watch().await?;
    let age = rows.change().await?.object["rows"][0]["cells"][4].take();
    assert!(humantime::parse_duration(age.as_str().context("no Age")?)?.as_secs() >= 3);

    let watching = cluster.kubectl(&kubeconfig).args(["get", "pods", "-A", "-o=wide", "-w"]).spawn()?;
    let prints = async |text| {
        eventually(text, || async {
            ensure!(watching.stdout().contains(text), "{}", watching.stderr());
            Ok(())
        })
        .await
    };
    prints("Pending").await?;
    for namespace in [b, a] {
        let status = json!({"status": {"phase": "Running", "podIP": "10.0.0.1"}});
        cluster.admin().patch(&format!("/api/v1/namespaces/{namespace}/pods/web/status"), &status).json().await?;
    }
    prints("Running").await?;
    let (expected, printed) = (direct("-o=wide").await?, watching.stdout());
    let ((expected, _), (printed, ages)) = (cells(&expected)?, cells(&printed)?);
    assert_eq!([&printed[0], &printed[2]], [&expected[0], &expected[1]]);
    assert!(printed.len() == 3 && ages.iter().all(|age| *age >= 3), "{printed:?} {ages:?}");
    Ok(())
}
