//! The gRPC service, with health and reflection. Each method is a call of the [`Service`].

use std::sync::Arc;

use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::api::recoflow_server::{Recoflow, RecoflowServer, SERVICE_NAME};
use crate::api::*;
use crate::limits::MAX_BODY;
use crate::{Error, Result, Service};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

type Reply<T> = Result<Response<T>, Status>;

struct Grpc(Arc<Service>);

pub fn router(service: Arc<Service>) -> Result<(axum::Router, HealthReporter)> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let failed = |e: tonic_reflection::server::Error| Error::Failed(e.to_string());
    let (reporter, health) = tonic_health::server::health_reporter();
    let routes = Routes::new(RecoflowServer::new(Grpc(service)).max_decoding_message_size(MAX_BODY))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(failed)?)
        .add_service(reflection().build_v1alpha().map_err(failed)?);
    Ok((routes.prepare().into_axum_router(), reporter))
}

pub async fn report_health(reporter: &HealthReporter, is_serving: bool) {
    for name in ["", SERVICE_NAME] {
        reporter
            .set_service_status(name, if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing })
            .await;
    }
}

fn reply<T>(result: Result<T>) -> Reply<T> {
    Ok(Response::new(result?))
}

fn done(result: Result<()>) -> Reply<Done> {
    reply(result.map(|()| Done {}))
}

#[tonic::async_trait]
impl Recoflow for Grpc {
    async fn recommend(&self, request: Request<ListRequest>) -> Reply<List> {
        reply(self.0.recommend(request.get_ref()).await)
    }

    async fn feed(&self, request: Request<PageRequest>) -> Reply<Page> {
        reply(self.0.page(request.get_ref()).await)
    }

    async fn similar(&self, request: Request<ListRequest>) -> Reply<List> {
        reply(self.0.similar(request.get_ref()).await)
    }

    async fn hot(&self, request: Request<ListRequest>) -> Reply<List> {
        reply(self.0.hot(request.get_ref()).await)
    }

    async fn newest(&self, request: Request<ListRequest>) -> Reply<List> {
        reply(self.0.newest(request.get_ref()).await)
    }

    async fn record_events(&self, request: Request<Events>) -> Reply<Receipt> {
        reply(self.0.record(request.into_inner().events).await)
    }

    async fn get_item(&self, request: Request<ItemRequest>) -> Reply<Details> {
        reply(self.0.item(&request.get_ref().item))
    }

    async fn set_profile(&self, request: Request<ProfileRequest>) -> Reply<Done> {
        done(self.0.set_profile(request.into_inner()).await)
    }

    async fn change_item(&self, request: Request<ItemChange>) -> Reply<Done> {
        done(self.0.change_item(request.into_inner()).await)
    }

    async fn delete_item(&self, request: Request<ItemRequest>) -> Reply<Done> {
        done(self.0.delete_item(&request.get_ref().item).await)
    }

    async fn forget_user(&self, request: Request<UserRequest>) -> Reply<Done> {
        done(self.0.forget(request.into_inner().user).await)
    }

    async fn get_experiment(&self, request: Request<ExperimentRequest>) -> Reply<ExperimentReport> {
        reply(self.0.experiment(&request.get_ref().name).await)
    }

    async fn list_exposures(&self, request: Request<ExposuresRequest>) -> Reply<Exposures> {
        reply(self.0.exposures(request.get_ref().after.as_deref()).await)
    }
}
