//! Restarts, partitions, replicas, rotation, load and the stated limits.

mod api_server;
mod cache_limits;
mod drain;
mod etcd;
mod etcd_watches;
mod late_rbac;
mod listener_limits;
mod load;
mod network;
mod old_versions;
pub mod raw;
mod rotation;
