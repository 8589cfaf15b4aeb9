//! The lists that record nothing.

use recoflow_data::time;
use recoflow_publisher::Subject;
use recoflow_ranking::Source;

use crate::api::{List, ListRequest};
use crate::experiments::Mint;
use crate::gathering::Gathering;
use crate::listing::Listing;
use crate::service::present;
use crate::visitor::{Kind, Visitor, parse_list};
use crate::{Error, Result, Service, Snapshot, limits};

impl ListRequest {
    fn gathering<'a>(&'a self, snapshot: &'a Snapshot) -> Result<Gathering<'a>> {
        let category = self.category.as_deref().filter(|name| !name.is_empty());
        Ok(Gathering::new(snapshot, category, limits::count(self.count)?, time::now()))
    }

    fn answer(&self, items: &Listing, snapshot: &Snapshot, mint: Option<Mint>) -> List {
        let items = present(items, snapshot, mint.map(|mint| (mint, 0)), self.details);
        List { items, generation: snapshot.generation.clone(), variant: None, degraded: false }
    }
}

impl Service {
    pub async fn recommend(&self, request: &ListRequest) -> Result<List> {
        let kind = request.channel.as_deref().filter(|name| !name.is_empty()).map_or(Some(Kind::Personal), Kind::named);
        let kind = kind.ok_or_else(|| Error::Invalid("`channel` must be personal, hot or frequent".into()))?;
        let user = request.user.as_deref().unwrap_or_default();
        self.or_degraded(self.for_user(request, user, kind).await, request)
    }

    pub async fn hot(&self, request: &ListRequest) -> Result<List> {
        let list = match &request.user {
            Some(user) => self.for_user(request, user, Kind::Hot).await,
            None => self.require_store().and_then(|()| self.hot_for_all(request)),
        };
        self.or_degraded(list, request)
    }

    pub async fn similar(&self, request: &ListRequest) -> Result<List> {
        let item = limits::id("item", request.item.as_deref().unwrap_or_default())?;
        self.or_degraded(self.around(request, Some(item)).await, request)
    }

    pub async fn newest(&self, request: &ListRequest) -> Result<List> {
        self.or_degraded(self.around(request, None).await, request)
    }

    async fn for_user(&self, request: &ListRequest, user: &str, kind: Kind) -> Result<List> {
        let (visitor, _) = Visitor::read(self, user, kind, None).await?;
        let (arm, mut gathering) = (self.experiments.assign(user, kind), request.gathering(&visitor.snapshot)?);
        visitor.gather(&mut gathering, arm.map(|arm| arm.variant), false).await?;
        let mint = Mint::new(user, arm.map_or(0, |arm| arm.fingerprint));
        let variant = arm.map(|arm| arm.variant.name.clone());
        Ok(List { variant, ..request.answer(&gathering.items, &visitor.snapshot, Some(mint)) })
    }

    fn hot_for_all(&self, request: &ListRequest) -> Result<List> {
        let snapshot = self.watcher.snapshot();
        let mut gathering = request.gathering(&snapshot)?;
        gathering.fill_from_hot();
        Ok(request.answer(&gathering.items, &snapshot, None))
    }

    /// The items like one, or else the newest.
    async fn around(&self, request: &ListRequest, item: Option<&str>) -> Result<List> {
        self.require_store()?;
        let (snapshot, person) = match &request.user {
            Some(user) => {
                let (visitor, _) = Visitor::read(self, user, Kind::Personal, None).await?;
                let person = visitor.person().await?;
                (visitor.snapshot, person)
            }
            None => (self.watcher.snapshot(), None),
        };
        let (ranker, mut gathering) = (&snapshot.ranker, request.gathering(&snapshot)?);
        person.iter().for_each(|person| gathering.skip_seen_by(person));
        if let Some(item) = item {
            if let Some(json) =
                self.shelf.get(self.shelf.list_key(&snapshot.generation, Subject::Similar, item)).await?
            {
                gathering.offer(parse_list(&json)?.iter().map(|id| (&*id.0, Source::Similar.into())));
            }
            gathering.rank(|ask| ranker.find(item).map_or(Vec::new(), |item| ranker.similar(item, &ask)));
        } else {
            gathering.rank(|ask| ranker.newest(&ask));
        }
        Ok(request.answer(&gathering.items, &snapshot, None))
    }

    /// Without the store, the answer is the last hot list.
    pub(crate) fn or_degraded(&self, list: Result<List>, request: &ListRequest) -> Result<List> {
        let Err(Error::Unavailable(_)) = list else { return list };
        let mut list = List { degraded: true, ..self.hot_for_all(request)? };
        list.items.retain(|listed| Some(&listed.id) != request.item.as_ref());
        self.degraded.inc();
        Ok(list)
    }
}
