//! Events from Kafka, Redis streams and growing files, and their archive.
