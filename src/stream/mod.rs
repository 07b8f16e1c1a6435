//! What open responses share with the rest of the proxy: their control, their memory and their rechecks.

mod budget;
mod control;
mod recheck;
mod stint;
mod task;

pub use budget::{Budget, Charge};
pub use control::{Activity, Control, Ending, ViewState};
pub use recheck::Recheck;
pub use stint::Stint;
pub use task::Task;
