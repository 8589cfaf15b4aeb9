//! Every kernel that this machine can run, held to the double-precision reference.

mod random;

use std::ops::ControlFlow;

use fastrand::Rng;
use ndarray::Array1;
use recoflow_als::*;

const OBJECTIVES: [Objective; 4] =
    [Objective::Implicit, Objective::SparkImplicit, Objective::SparkExplicit, Objective::Ials];
const SOLVERS: [Solver; 3] = [Solver::Cg, Solver::Exact, Solver::Nonnegative];

fn params(objective: Objective, solver: Solver, rank: usize, isa: Isa) -> Params {
    let regularization = if objective == Objective::Implicit { 3.0 } else { 0.05 };
    Params { solver, rank, isa, regularization, alpha: 2.0, iterations: 2, cg_steps: 400, ..Params::new(objective) }
}

fn every_kernel(ranks: &[usize], mut check: impl FnMut(Params)) {
    for isa in Isa::available() {
        for (objective, solver) in
            OBJECTIVES.into_iter().flat_map(|objective| SOLVERS.map(|solver| (objective, solver)))
        {
            ranks.iter().for_each(|&rank| check(params(objective, solver, rank, isa)));
        }
    }
}

fn assert_solves(params: &Params, fixed: &Factors, row: Row<'_>, x: &[f32]) {
    let x: Array1<f64> = x.iter().map(|&x| f64::from(x)).collect();
    let norm = |v: &Array1<f64>| v.dot(v).sqrt();
    if params.solver == Solver::Nonnegative {
        // The conditions of Karush, Kuhn and Tucker, which only the solution meets.
        let (a, b) = reference::system(params, fixed, row);
        let (gradient, tolerance) = (a.dot(&x) - &b, 1e-3 * norm(&b));
        let holds = x
            .iter()
            .zip(&gradient)
            .all(|(&x, &slope)| x >= 0.0 && slope >= -tolerance && (x == 0.0 || slope <= tolerance));
        return assert!(holds, "{params:?}: {x} has the gradient {gradient}");
    }
    let expected = reference::solve(params, fixed, row).unwrap();
    assert!(norm(&(&x - &expected)) <= 2e-3 * norm(&expected), "{params:?}: {x} is not {expected}");
}

#[test]
fn the_last_half_step_solves_every_user() {
    let ratings = random::ratings(&mut Rng::with_seed(1), 40, 130);
    every_kernel(&[1, 10, 17, 64, 100], |params| {
        let (users, items) = fit(&params, &ratings, 130).unwrap();
        (0..users.len()).step_by(3).for_each(|user| assert_solves(&params, &items, ratings.row(user), users.row(user)));
    });
}

#[test]
fn every_compiled_row_width_solves() {
    let ratings = random::ratings(&mut Rng::with_seed(2), 8, 30);
    for isa in Isa::available() {
        for rank in [33, 80, 96, 128, 150, 190, 256, 300] {
            let params = Params { iterations: 1, ..params(Objective::Implicit, Solver::Cg, rank, isa) };
            let (users, items) = fit(&params, &ratings, 30).unwrap();
            assert_solves(&params, &items, ratings.row(0), users.row(0));
        }
    }
}

#[test]
fn a_very_long_row_is_solved_and_scored_like_any_other() {
    let long = (0..40_000).map(|item| (item, 1.0 + (item % 3) as f32)).collect::<Vec<_>>();
    let ratings = Csr::from_rows([long.clone(), long[..900].to_vec(), long[500..7000].to_vec()]);
    for solver in SOLVERS {
        let params = params(Objective::Implicit, solver, 3, Isa::default());
        let (users, items) = train_checking_loss(&params, &ratings, 40_000);
        assert_solves(&params, &items, ratings.row(0), users.row(0));
    }
}

fn train_checking_loss(params: &Params, ratings: &Csr, items: usize) -> (Factors, Factors) {
    let (user_shards, item_shards) = (Shards::even(ratings.rows()), Shards::even(items));
    let problem = Problem { ratings, users: &user_shards, items: &item_shards, fetch_budget: usize::MAX };
    let start = start_values(params, ratings.rows(), |user| user as u64);
    let mut trainer = Trainer::new(&Alone, params, problem, start, Factors::zeros(items, params.rank)).unwrap();
    // The loss is what is left of much larger single-precision sums, whose size is the loss of zero factors.
    let scale = reference::loss(params, ratings, &Factors::zeros(ratings.rows(), params.rank), trainer.factors().1);
    let mut before = f64::INFINITY;
    let check = |trainer: &Trainer<'_, Alone>, _| {
        let (loss, (users, items)) = (trainer.loss()?, trainer.factors());
        let expected = reference::loss(params, ratings, users, items);
        assert!((loss - expected).abs() < 2e-5 * scale, "{params:?}: the loss is {expected}, not {loss}");
        assert!(loss <= before + 2e-5 * scale, "{params:?}: the loss rose from {before} to {loss}");
        before = loss;
        Ok::<_, Error>(ControlFlow::Continue(()))
    };
    trainer.run(0, check).unwrap();
    trainer.finish()
}

#[test]
fn the_loss_is_the_reference_loss_and_never_rises() {
    let ratings = random::ratings(&mut Rng::with_seed(3), 50, 40);
    every_kernel(&[12], |params| {
        drop(train_checking_loss(&Params { iterations: 5, cg_steps: 3, ..params }, &ratings, 40))
    });
}

#[test]
fn fold_in_solves_and_contributions_sum_to_the_score() {
    let mut random = Rng::with_seed(4);
    let (ratings, items) = (random::ratings(&mut random, 6, 60), random::factors(60, 20, |_| random.f32() - 0.3));
    every_kernel(&[20], |params| {
        let fold_in = FoldIn::new(&params, &items).unwrap();
        let users = fold_in.solve(&ratings).unwrap();
        for (user, row) in ratings.iter().enumerate() {
            assert_solves(&params, &items, row, users.row(user));
            let shares = fold_in.contributions(row, users.row(user), 7).unwrap();
            assert!((shares.iter().sum::<f64>() - dot(users.row(user), items.row(7))).abs() < 1e-9);
        }
    });
}

#[test]
fn a_contribution_is_the_score_that_its_rating_alone_would_pull() {
    let mut random = Rng::with_seed(5);
    let (items, params) = (
        random::factors(30, 8, |_| random.f32() - 0.5),
        params(Objective::SparkExplicit, Solver::Exact, 8, Isa::default()),
    );
    let (fold_in, row) = (FoldIn::new(&params, &items).unwrap(), Csr::from_rows([[(2, 4.0), (5, 1.0), (9, 3.0)]]));
    let shares = fold_in.contributions(row.row(0), fold_in.solve(&row).unwrap().row(0), 20).unwrap();
    let alone = reference::solve(&params, &items, Row { columns: &[2, 5, 9], values: &[4.0, 0.0, 0.0] }).unwrap();
    assert!((shares[0] - alone.dot(&items.view().row(20).mapv(f64::from))).abs() < 1e-4);
}

#[test]
fn spark_implicit_counts_only_positive_ratings_in_its_regularisation() {
    let params = Params { rank: 1, alpha: 1.0, regularization: 0.1, ..Params::new(Objective::SparkImplicit) };
    let items = random::factors(2, 1, |_| 1.0);
    let user = FoldIn::new(&params, &items).unwrap().solve(&Csr::from_rows([[(0, 1.0), (1, -3.0)]])).unwrap();
    assert!((user.row(0)[0] - 2.0 / 6.1).abs() < 1e-6);
}

#[test]
fn hostile_inputs_give_finite_factors_or_an_error_that_names_a_setting() {
    let clicks =
        |value: f32| Csr::from_rows([vec![(0, value), (1, value)], vec![(1, value), (2, value)], vec![(3, value)]]);
    every_kernel(&[32], |params| {
        let defaults = Params {
            solver: params.solver,
            rank: 32,
            isa: params.isa,
            iterations: 100,
            ..Params::new(params.objective)
        };
        let (users, items) = fit(&defaults, &clicks(1.0), 4).unwrap();
        assert!(users.is_finite() && items.is_finite());
        for (value, regularization) in
            [(1.0, 0.0), (1e30, 1.0), (1e-30, 1e-30), (-1.0, 0.0), (0.0, 0.0), (f32::MAX, f32::MAX)]
        {
            match fit(&Params { regularization, iterations: 10, ..defaults.clone() }, &clicks(value), 4) {
                Ok((users, items)) => assert!(users.is_finite() && items.is_finite(), "{params:?}, {value}"),
                Err(error) => assert!(error.to_string().contains("`regularization`"), "{error}"),
            }
        }
    });
    assert!(matches!(fit(&Params::default(), &clicks(f32::NAN), 4), Err(Error::Input(_))));
    assert!(matches!(fit(&Params::default(), &clicks(1.0), 3), Err(Error::Input(_))));
}
