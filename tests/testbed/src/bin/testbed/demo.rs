//! `testbed demo`: a control plane, the proxy and a few busy tenants to try kubectl on.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use testbed::{Account, Client, ControlPlane, Credential, Proxy, Rule, eventually};
use tokio::signal::unix::{SignalKind, signal};

/// Each tenant and its namespaces. Its account lives in the first.
const TENANTS: [(&str, [&str; 2]); 3] = [
    ("shop", ["shop-dev", "shop-prod"]),
    ("search", ["search-dev", "search-prod"]),
    ("billing", ["billing-dev", "billing-prod"]),
];
/// Stand-ins for each tenant's controllers, which watch these types cluster-wide.
const CONTROLLERS: usize = 10;
const WATCHED: [&str; 3] = ["configmaps", "pods", "secrets"];

pub async fn run(binary: &Path) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Leaving the select drops the demo, which stops its processes.
    tokio::select! {
        outcome = Box::pin(demo(binary)) => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    println!("\nStopped, and removed the demo's files.");
    Ok(())
}

async fn demo(binary: &Path) -> Result<()> {
    println!("Starting etcd and kube-apiserver...");
    let cluster = ControlPlane::builder().start().await?;
    println!("Creating tenants and starting the proxy...");
    let mut accounts = Vec::new();
    for (name, namespaces) in TENANTS {
        accounts.push(create_tenant(&cluster, name, namespaces).await?);
    }
    let proxy = Proxy::builder(binary).quiet().start(&cluster).await?;
    for account in &accounts {
        for (suffix, endpoint) in [("", proxy.endpoint()), ("-direct", cluster.endpoint())] {
            let path = cluster.dir().join(format!("{}{suffix}.kubeconfig", account.name));
            endpoint.write_kubeconfig(&path, Credential::Token(&account.token), Some(&account.namespace))?;
        }
        for _ in 0..CONTROLLERS {
            let client = proxy.client(&account.token);
            for resource in WATCHED {
                tokio::spawn(keep_watching(client.clone(), resource));
            }
        }
    }
    eventually("the tenants' watches to open", || async {
        let open = proxy.status().await?["tenantWatches"].as_u64().unwrap_or_default();
        anyhow::ensure!(open >= (TENANTS.len() * CONTROLLERS * WATCHED.len()) as u64, "only {open} are open");
        Ok(())
    })
    .await?;
    print_guide(&cluster, &proxy);
    tokio::try_join!(keep_writing(&cluster), report_watches(&proxy)).map(drop)
}

async fn create_tenant(cluster: &ControlPlane, name: &str, namespaces: [&str; 2]) -> Result<Account> {
    for namespace in namespaces {
        cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await?;
        cluster.config_map(namespace, "heartbeat").await?;
        let pod = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "nginx"}]}});
        cluster.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod).await?;
    }
    let account = cluster.service_account(namespaces[0], name).await?;
    let rules = [Rule::new(&["*"], &WATCHED), Rule::new(&["get"], &["namespaces"])];
    for namespace in namespaces {
        cluster.grant(&account, Some(namespace), &rules).await?;
    }
    let role =
        json!({"metadata": {"name": "demo-reader"}, "rules": Rule::read(&WATCHED).to_json().collect::<Vec<_>>()});
    cluster.create(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles", namespaces[0]), &role).await?;
    Ok(account)
}

fn print_guide(cluster: &ControlPlane, proxy: &Proxy) {
    println!(
        r#"
The proxy is at {proxy_url}, and its status page at http://{admin}/status
The tenants shop, search and billing have RoleBindings in two namespaces each, and no cluster-wide rights.
There is no kubelet, so Pods stay Pending.

In another terminal:

  export PATH="{bin}:$PATH"; cd "{dir}"

  # The API server refuses a tenant's cluster-wide list. The proxy answers with the tenant's share.
  kubectl --kubeconfig shop-direct.kubeconfig get pods -A
  kubectl --kubeconfig shop.kubeconfig get pods -A
  kubectl --kubeconfig search.kubeconfig get namespaces
  kubectl --kubeconfig billing.kubeconfig get configmaps -A --watch

  # Writes go to the API server as the tenant.
  kubectl --kubeconfig shop.kubeconfig create configmap hello

  # A RoleBinding is all it takes to widen a share.
  kubectl --kubeconfig admin.kubeconfig -n search-dev create rolebinding shop --role demo-reader --serviceaccount shop-dev:shop
  kubectl --kubeconfig shop.kubeconfig get pods -A

Ctrl-C stops everything.
"#,
        proxy_url = proxy.endpoint().url(),
        admin = proxy.admin_address(),
        bin = cluster.bin_dir().display(),
        dir = cluster.dir().display(),
    );
}

/// Watches again whenever the watch ends, as it does when the visitor changes the tenant's rights.
async fn keep_watching(client: Client, resource: &str) {
    loop {
        if let Ok(mut watch) = client.watch(&format!("/api/v1/{resource}?watch=1&resourceVersion=0")).await {
            while let Ok(Some(_)) = watch.line().await {}
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn keep_writing(cluster: &ControlPlane) -> Result<()> {
    let admin = cluster.admin();
    for (beat, namespace) in TENANTS.iter().flat_map(|(_, namespaces)| namespaces).cycle().enumerate() {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/heartbeat");
        // Any status will do: the visitor is free to delete the object.
        admin.patch(&path, &json!({"data": {"beat": beat.to_string()}})).send().await?;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

/// Prints the number of watches on each side of the proxy whenever it changes.
async fn report_watches(proxy: &Proxy) -> Result<()> {
    let mut last = String::new();
    loop {
        let status = proxy.status().await?;
        let feeds = status["feeds"].as_array().into_iter().flatten();
        let shared = feeds.filter(|feed| feed["watchers"].as_u64() > Some(0)).count();
        let line = format!(
            "{} tenant watches ride on {shared} upstream watches ({} with the proxy's own).",
            status["tenantWatches"], status["upstreamWatches"]
        );
        if line != last {
            println!("{line}");
            last = line;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
