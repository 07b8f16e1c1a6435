//! The cases are what kube-apiserver does.

mod headers;
mod options;
mod prefixes;
mod requests;
mod selectors;
