//! A change of share reaches an open cluster-wide watch as events.

mod causes;
mod fallbacks;
mod forms;
mod inexact;
mod order;
mod resumes;
pub mod support;
