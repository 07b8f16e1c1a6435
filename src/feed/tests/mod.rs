mod store;
mod wire;
