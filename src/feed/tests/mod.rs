mod follow;
mod protobuf;
mod store;
mod wire;
