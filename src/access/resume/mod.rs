//! Judging cluster-wide watches that resume. A client that was away, or at another replica, may hold a view that is no
//! longer its own.
//!
//! `rules` decides. The rest gathers its facts: `change` and `log` when views changed, `ledger` what was handed out,
//! `vouchers` which clients need no judging, and `timeline` what that means in another etcd.

mod change;
mod ledger;
mod log;
mod rules;
mod timeline;
mod vouchers;

pub use change::{Change, History, Unsettled, Window};
pub use ledger::{Epoch, Ledger, Receipt};
#[cfg(test)]
pub use log::MAX_LOG_BYTES;
pub use log::{ChangeLog, Footprint};
pub use rules::{Facts, Verdict};
pub use timeline::Timeline;
pub use vouchers::{Client, Voucher};
