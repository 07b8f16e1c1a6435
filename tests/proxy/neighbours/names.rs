//! A Role that lists very many `resourceNames`.

use anyhow::Result;
use testbed::Rule;

use crate::scene::{CONFIG_MAPS, Interceptor, Scene, TABLE, Verdict, expect_status, names, stream_list};

#[tokio::test]
async fn a_share_of_too_many_names_is_served_from_memory_and_never_name_by_name() -> Result<()> {
    let scene = Scene::new().await?;
    let invented: Vec<_> = (0..1001).map(|number| format!("invented-{number}")).collect();
    let all: Vec<_> = invented.iter().map(String::as_str).chain(["of-b"]).collect();
    scene.cluster.grant(&scene.alice, Some(&scene.b), &[Rule::read(&["configmaps"]).names(&all)]).await?;
    let upstream = Interceptor::start(scene.cluster, |_, _| Verdict::Pass).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    assert_eq!(names(&alice.get(CONFIG_MAPS).json().await?), ["of-a", "of-b"]);
    assert_eq!(stream_list(&alice, CONFIG_MAPS).await?.0, ["of-a", "of-b"]);
    let first = alice.get(&format!("{CONFIG_MAPS}?limit=1")).json().await?;
    let token = first["metadata"]["continue"].as_str().unwrap_or_default();
    assert_eq!(names(&alice.get(&format!("{CONFIG_MAPS}?limit=1&continue={token}")).json().await?), ["of-b"]);

    let refusal = expect_status(&alice.get(CONFIG_MAPS).accept(TABLE).send().await?, 400)?;
    assert!(refusal.contains("resourceNames") && refusal.contains("1000"), "{refusal}");
    let one = format!("{CONFIG_MAPS}?fieldSelector=metadata.name%3Dof-b");
    assert_eq!(names(&alice.get(&one).accept(TABLE).json().await?), ["of-b"]);
    assert_eq!(upstream.seen("invented-").len(), 0);
    Ok(())
}
