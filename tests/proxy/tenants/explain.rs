//! `tenantmux explain`.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Authority, ControlPlane, Endpoint, Output, Rule};

use super::support::{CONFIG_MAPS, Team, follow, tenantmux};

async fn explain(cluster: &ControlPlane, server: &Endpoint, team: &Team, arguments: &[&str]) -> Result<Output> {
    let kubeconfig = cluster.kubeconfig(server, &team.account.token, None)?.display().to_string();
    tenantmux(&[&["explain", "--kubeconfig", &kubeconfig], arguments].concat()).await
}

#[tokio::test]
async fn report_names_bindings_narrowing_and_gaps_and_nothing_of_other_tenants() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, other) = Team::pair(cluster).await?;
    let (list_only, hidden) = (cluster.namespace("listed").await?, cluster.namespace("hidden").await?);
    let listing = cluster.grant(&team.account, Some(&list_only), &[Rule::new(&["list"], &["configmaps"])]).await?;
    let pushed = cluster.grant(&team.account, Some(&hidden), &[Rule::read(&["configmaps"])]).await?;
    let neighbour = cluster.grant(&other.account, Some(&team.namespace), &[Team::rule()]).await?;
    let patterns = json!([team.namespace, "listed-*"]);
    let config = json!({
        "tenants": [team.entry(json!({"namespaces": patterns})), other.entry(json!({}))],
        "resources": {"secrets": {"cache": "forward"}},
    });
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let ask =
        async |arguments: &[&str]| anyhow::Ok(explain(cluster, &proxy.endpoint(), &team, arguments).await?.stdout);

    let printed = ask(&["cm", "--output=json"]).await?;
    let report: Value = serde_json::from_str(&printed)?;
    for (pointer, expected) in [
        ("/identity/username", json!(team.account.user_name())),
        ("/tenant", json!(team.namespace)),
        ("/cached", json!(true)),
        ("/access/list", json!({"namespaces": {&team.namespace: "*", &list_only: "*"}})),
        ("/access/watch", json!({"namespaces": {&team.namespace: "*"}})),
        ("/access/listOnly", json!({"namespaces": {&list_only: "*"}})),
    ] {
        assert_eq!(report.pointer(pointer), Some(&expected), "{pointer} of {report}");
    }

    let table = ask(&["configmaps"]).await?;
    let rows: Vec<_> = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for expected in [
        format!("User: {}", team.account.user_name()),
        "Cached: yes".to_owned(),
        format!("Can watch: {}", team.namespace),
        format!("List only: {list_only};"),
        format!("{} {name} Role/{name} watch all yes", team.namespace, name = team.grant.name),
        format!("{list_only} {name} Role/{name} list all yes", name = listing.name),
        format!("{hidden} {name} Role/{name} list all no", name = pushed.name),
    ] {
        assert!(rows.iter().any(|row| row.starts_with(&expected)), "no {expected:?} in\n{table}");
    }
    assert!(rows.iter().any(|row| row.starts_with("Narrowed to:") && row.contains("listed-*")), "{table}");
    for foreign in [&other.namespace, &other.grant.name, &neighbour.name] {
        assert!(!table.contains(foreign) && !printed.contains(foreign), "{foreign} is revealed");
    }
    let _watch = follow(&other.client(&proxy), CONFIG_MAPS).await?;
    assert_eq!(ask(&["cm", "--output=json"]).await?, printed, "it shows what another tenant does");

    assert!(ask(&["secrets"]).await?.contains("no, because the proxy's config says `cache: forward`"));
    assert!(ask(&["deploy"]).await?.contains("No binding lets this user list or watch deployments.apps"));
    Ok(())
}

#[tokio::test]
async fn many_bindings_of_many_names_give_a_short_report_that_says_what_it_lacks() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let names: Vec<_> = (0..3000).map(|number| format!("name-{number}")).chain(["a".repeat(100_000)]).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let rule = |verb, names: &[&str]| Rule::new(&[verb], &["services"]).names(names);
    let rules = [rule("list", &names[..3000]), rule("tenantmux:view", &names)];
    let grant = cluster.grant(&team.account, Some(&team.namespace), &rules).await?;
    let mut binding = cluster.admin().get(&grant.binding_path).json().await?;
    for number in 1..20 {
        binding["metadata"] = json!({"name": format!("copy-{number}")});
        cluster.create(grant.binding_path.trim_end_matches(&format!("/{}", grant.name)), &binding).await?;
    }
    let wide = cluster.grant(&team.account, None, &[rule("tenantmux:view", &["claimed"])]).await?;
    let proxy = crate::proxy().start(cluster).await?;

    let report = team.client(&proxy).get("/tenantmux/v1/explain?resource=services").json().await?;
    assert!(report.to_string().len() < 200_000, "{} bytes", report.to_string().len());
    assert_eq!(report["access"]["views"][0]["binding"], wide.name);
    // The first grant shows 2,000 names and the others one. So does the share, as `list` and as `listOnly`.
    let (views, names) = (1 + 20 * 3001 - 200, 20 * 3000 - 2019 + 2 * 1000);
    assert_eq!(report["access"]["omitted"], json!({"grants": 0, "views": views, "names": names}));
    let table = explain(cluster, &proxy.endpoint(), &team, &["services"]).await?.stdout;
    assert!(table.ends_with(&format!("leaves out {views} of the views, {names} of the names.\n")));
    Ok(())
}

#[tokio::test]
async fn mistakes_get_errors_that_name_them() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    for (server, arguments, words) in [
        (proxy.endpoint(), &["widgets-of-nobody"][..], "no resource type"),
        (proxy.endpoint(), &["pods", "--as=admin"], "cannot impersonate"),
        (cluster.endpoint(), &["pods"], "but the API server itself"),
        (cluster.endpoint(), &["pods", "--server=http://proxy.example"], "expected an https URL"),
    ] {
        let output = explain(cluster, &server, &team, arguments).await?;
        assert!(!output.status.success() && output.stderr.contains(words), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_administrator_is_sent_from_the_api_server_to_the_proxy() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    let ask = async |flags: &[&str]| tenantmux(&[&["explain", "cm", &kubeconfig], flags].concat()).await;

    let lost = ask(&[]).await?;
    assert!(lost.stderr.contains("but the API server itself") && lost.stderr.contains("--server URL"), "{lost:?}");
    let (url, user) = (proxy.endpoint().url(), team.account.user_name());
    let by_prefix = format!("{url}/as/{}/{}/", team.namespace, team.account.name);
    proxy.write("right.crt", &proxy.endpoint().ca)?;
    proxy.write("wrong.crt", &Authority::new("stranger")?.pem())?;
    let ca = |name: &str| format!("--ca={}", proxy.dir().join(name).display());
    for flags in [&["--server", &url, "--as", &user, &ca("right.crt")][..], &["--server", &by_prefix]] {
        let found = ask(flags).await?;
        assert!(found.stdout.contains(&user) && found.stdout.contains(&team.grant.name), "{found:?}");
    }
    let distrustful = ask(&["--server", &url, &ca("wrong.crt")]).await?;
    assert!(!distrustful.status.success() && distrustful.stderr.contains("certificate"), "{distrustful:?}");
    Ok(())
}
