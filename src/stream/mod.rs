//! What open responses share with the rest of the proxy: their control, their memory and their rechecks.

mod budget;
mod control;
mod recheck;
mod stint;

pub use budget::{Budget, Charge};
pub use control::{Activity, Control, Ending, Task, ViewState};
pub use recheck::Recheck;
pub use stint::Stint;
