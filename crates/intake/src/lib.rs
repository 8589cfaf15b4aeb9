//! Events as they arrive from Kafka, Redis streams and growing files.
