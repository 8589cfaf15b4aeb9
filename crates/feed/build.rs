//! Generates the gRPC service. Its answers also derive JSON and OpenAPI forms, so both protocols share one set of types.

use std::path::PathBuf;

const PROTO: &str = "proto/recoflow.proto";

const ANSWERS: &str = "Listed List Page Details Receipt Interval Outcomes SourceReport VariantReport ExperimentReport \
                       Exposure Exposures";

const OMITTED_IF_ABSENT: &str = "Listed.token Listed.details List.variant Page.variant VariantReport.click_difference VariantReport.purchase_difference";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={PROTO}");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file(PROTO)?;
    let descriptors = PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;

    let mut builder = tonic_prost_build::configure().build_client(false).build_transport(false);
    for name in ANSWERS.split_whitespace() {
        builder =
            builder.message_attribute(format!(".recoflow.v1.{name}"), "#[derive(serde::Serialize, utoipa::ToSchema)]");
    }
    for field in OMITTED_IF_ABSENT.split_whitespace() {
        builder = builder
            .field_attribute(format!(".recoflow.v1.{field}"), r#"#[serde(skip_serializing_if = "Option::is_none")]"#);
    }
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}
