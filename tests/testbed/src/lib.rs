//! A real Kubernetes control plane on loopback, the proxy in front of it, and a raw client for both.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! use testbed::{ControlPlane, Proxy, Rule};
//!
//! let cluster = ControlPlane::shared().await?;
//! let namespace = cluster.namespace("team").await?;
//! let account = cluster.service_account(&namespace, "reader").await?;
//! cluster.grant(&account, Some(&namespace), &[Rule::new(&["list", "watch"], &["configmaps"])]).await?;
//!
//! let proxy = Proxy::builder("target/debug/tenantmux").start(cluster).await?;
//! let mut watch = proxy.client(&account.token).watch("/api/v1/configmaps?watch=1").await?;
//! cluster.config_map(&namespace, "hello").await?;
//! assert_eq!(watch.change().await?.name(), "hello");
//! # Ok(()) }
//! ```
//!
//! Child processes and temporary folders go when their owner is dropped, or when this process ends in any way.

mod balancer;
mod client;
mod control_plane;
mod fixtures;
mod kubeconfig;
mod metrics;
mod pki;
mod port;
mod process;
mod protobuf;
mod proxy;
mod rbac;
mod relay;
mod tools;
mod wait;
mod watch;

use std::path::{Path, PathBuf};

pub use balancer::Balancer;
pub use client::{Client, Endpoint, Reply, Request};
pub use control_plane::{ApiServer, ControlPlane, ControlPlaneBuilder, Etcd, WebhookOrder};
pub use fixtures::{Account, unique};
pub use kubeconfig::Credential;
pub use metrics::{Metrics, Sample};
pub use pki::{Authority, Certificate};
pub use port::Port;
pub use process::{Process, Signal, scratch_dir};
pub use protobuf::{PROTOBUF, frame_outline};
pub use proxy::{Proxy, ProxyBuilder};
pub use rbac::{Grant, Rule, Subject};
pub use relay::Relay;
pub use tools::{Output, RunningTool, Tool, Variant};
pub use wait::{PATIENCE, eventually, eventually_within};
pub use watch::{Event, Next, Watch};

/// The root of the checkout that this crate was built from.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in tests/testbed").to_owned()
}
