//! The feed, its experiments and its dashboard, over HTTP and gRPC.
