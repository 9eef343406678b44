"""`Options`, and what each becomes."""

import logging
import pickle

import pytest

import ipuc

from support.modules import nn, torch
from support.poptorch import MARKS, Classifier, Weighted, batch, close, options, poptorch

pytestmark = MARKS
Location, NO_REDUCTION = poptorch.TensorLocationSettings, poptorch.ReductionType.NoReduction
SMALL_SHARDS = Location().minElementsForReplicatedTensorSharding(9)


def report_of(trains=False, **setters):
    wrap = poptorch.trainingModel if trains else poptorch.inferenceModel
    (model := wrap(Classifier(), options(**setters))).compile(*batch(4))
    return model.executable.report()


def test_setters_chain_until_the_options_freeze():
    chosen = poptorch.Options().deviceIterations(2).replicationFactor(4).randomSeed(3)
    assert chosen.Training.gradientAccumulation(5).gradient_accumulation == 5
    assert (chosen.random_seed, torch.initial_seed(), chosen.defaultOutputMode()) == (3, 3, True)
    assert repr(chosen).startswith("Options(device_iterations=2, replication_factor=4, ")
    assert "gradient_accumulation=5" in repr(pickle.loads(pickle.dumps(chosen)))
    for freeze in (
        poptorch.DataLoader,
        lambda chosen, _: poptorch.trainingModel(Classifier(), chosen),
    ):
        freeze(chosen, [1])
        for change in chosen.deviceIterations, chosen.Training.gradientAccumulation:
            with pytest.raises(AttributeError, match="frozen"):
                change(1)
        chosen = chosen.clone().deviceIterations(2)
    with pytest.raises(AttributeError, match="cannot be assigned"):
        chosen.device_iterations = 3


@pytest.mark.parametrize(
    ("setters", "error"),
    [
        ({"deviceIterations": 0}, AssertionError),
        ({"deviceIterations": 2.0}, AssertionError),
        ({"replicationFactor": 10**9}, AssertionError),
        ({"outputMode": poptorch.OutputMode.EveryN}, AssertionError),
        ({"outputMode": "All"}, AssertionError),
        ({"TensorLocations__numIOTiles": 33}, AssertionError),
        ({"setAvailableMemoryProportion": {"0": 0.5}}, AssertionError),
        ({"useOfflineIpuTarget": 3}, AssertionError),
        ({"Distributed__configureProcessId": (2, 2)}, AssertionError),
        ({"Training__accumulationAndReplicationReductionType": NO_REDUCTION}, AssertionError),
        ({"Precision__setPartialsType": torch.int32}, ValueError),
        ({"inputReplicaGrouping": (1, poptorch.CommGroupType.All)}, ValueError),
        ({"inputReplicaGrouping": (2, poptorch.CommGroupType.Consecutive)}, ValueError),
        ({"_Popart__set": ("noSuchOption", 1)}, poptorch.Error),
        ({"_Popart__set": ("accumulationFactor", 2)}, poptorch.Error),
        ({"_Popart__set": ("globalReplicaOffset", 2)}, poptorch.Error),
        ({"outputMode": (poptorch.OutputMode.EveryN, 3)}, poptorch.Error),
        ({"Distributed__configureProcessId": (0, 2)}, poptorch.Error),
    ],
    ids=str,
)
def test_a_bad_option(setters, error):
    with pytest.raises(error):
        report_of(**setters)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_of_options(encoding, tmp_path):
    lines = [
        *("# naïve", "", "  deviceIterations(3)  # three"),
        *(
            "setExecutionStrategy(poptorch.ShardedExecution())",
            "Precision.setPartialsType(torch.half)",
        ),
    ]
    (path := tmp_path / "a.conf").write_text("\n".join(lines), encoding, newline="\r\n")
    chosen = poptorch.Options().loadFromFile(path)
    assert (chosen.device_iterations, chosen.Precision.partials_type) == (3, torch.half)
    assert isinstance(chosen._execution_strategy, poptorch.ShardedExecution)
    path.write_text("\ndeviceIterations(3")
    with pytest.raises(poptorch.ConfigFileError, match=r"a\.conf:2"):
        chosen.loadFromFile(path)


def test_the_environment_gives_defaults(monkeypatch):
    text = '{"connectionType": "ConnectionType.OnDemand", "outputMode": ["OutputMode.EveryN", 2],'
    monkeypatch.setenv("POPTORCH_DEFAULT_OPTIONS", text + '"Training.gradientAccumulation": 4}')
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "3")
    chosen = poptorch.Options()
    assert (chosen.connection_type, chosen.output_return_period) == (
        poptorch.ConnectionType.OnDemand,
        2,
    )
    assert (chosen.Training.gradient_accumulation, chosen.Distributed.processId) == (4, 3)
    assert chosen.Distributed.disable().numProcesses == 1


@pytest.mark.parametrize(
    ("variables", "setters", "target"),
    [
        ({}, {}, ("mk2", 4)),
        ({"POPTORCH_IPU_MODEL": "1"}, {}, ("mk2", 1472)),
        ({"POPTORCH_IPU_MODEL_VERSION": "ipu21"}, {}, ("c600", 4)),
        ({}, {"useOfflineIpuTarget": 1}, ("mk1", 1216)),
    ],
)
def test_the_chip(variables, setters, target, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = report_of(**setters)["target"]
    assert (found["name"], found["tiles"]) == target


@pytest.mark.parametrize("kind", poptorch.ConnectionType)
def test_when_a_model_attaches(kind):
    model, x = poptorch.inferenceModel(torch.neg, options(connectionType=kind)), torch.ones(1)
    model.compile(x)
    assert model.isAttachedToDevice() == (kind.name == "Always")
    if kind.name == "Never":
        with pytest.raises(AssertionError, match="offline"):
            model(x)
    else:
        assert model(x) == -1 and model.isAttachedToDevice()


def test_options_without_hardware_change_nothing(tmp_path, caplog):
    switches = "autoRoundNumIPUs disableModuleNamescope relaxOptimizerAttributesChecks useIpuModel"
    setters = dict.fromkeys(
        [*switches.split(), "showCompilationProgressBar", "enableStableNorm"], ()
    )
    setters |= dict.fromkeys(["logDir", "enableExecutableCaching", "modelName"], str(tmp_path))
    setters |= {
        "useIpuId": 3,
        "syncPattern": poptorch.SyncPattern.SinglePipeline,
        "maxRepeatLogs": 1,
    }
    setters |= {"sourceLocationExcludes": ["a"], "appendToLocationExcludes": ("b", "c")}
    setters |= dict.fromkeys(["Jit__traceModel", "Precision__runningStatisticsAlwaysFloat"], False)
    running = poptorch.MeanReductionStrategy.Running
    setters |= {"Training__setMeanAccumulationAndReplicationReductionStrategy": running}
    setters |= {"_Popart__set": ("saveInitializersToFile", "a"), "Precision__halfFloatCasting": 0}
    assert report_of(**setters)["cycles"] == report_of()["cycles"]
    assert "obsolete" in caplog.text and not [*tmp_path.iterdir()]
    assert not poptorch.ipuHardwareIsAvailable()
    with pytest.raises(AssertionError):
        poptorch.ipuHardwareVersion()


@pytest.mark.parametrize(
    "setters",
    [
        {"setAvailableMemoryProportion": {"IPU0": 0.2, "IPU1": 0.3}},
        {"_Popart__set": ("defaultPrefetchBufferingDepth", 3)},
        {"_Popart__set": ("accumulateOuterFragmentSettings.schedule", 2)},
        {"_Popart__set": ("partialsTypeMatMuls", "half")},
        {"_Popart__setPatterns": {"InPlace": False}},
        {"_Popart__setEngineOptions": {"debug.instrument": "true"}},
        {"Training__setConvolutionDithering": True},
        {"TensorLocations__numIOTiles": 32},
        {"TensorLocations__setWeightLocation": Location().useOnChipStorage(False)},
        {
            "TensorLocations__setActivationLocation": Location()
            .useIOTilesToLoad()
            .useIOTilesToStore()
        },
        {"TensorLocations__setAccumulatorLocation": Location().minElementsForOffChip(9)},
        {"TensorLocations__setOptimizerLocation": SMALL_SHARDS},
        {"setExecutionStrategy": poptorch.SerialPhasedExecution(["a"])},
    ],
    ids=lambda setters: next(iter(setters)),
)
def test_what_the_estimate_leaves_out_is_said(setters):
    with pytest.warns(ipuc.CompileWarning, match="leaves out|does not honour"):
        report_of(True, **setters)


def test_the_optimizer_s_state_can_be_sharded_off_the_chip():
    where = Location().useOnChipStorage(False).useReplicatedTensorSharding(True)
    chosen = options(replicationFactor=2, TensorLocations__setOptimizerLocation=where)
    module = Weighted(lambda w, x: poptorch.identity_loss(w * x, "sum"), 64)
    optimizer = poptorch.optim.SGD([module.w], 1, 0.5)
    (model := poptorch.trainingModel(module, chosen, optimizer))(x := torch.randn(2, 64))
    close(optimizer.state_dict()["ipu_state"]["Accl___w"], x.mean(0))
    assert model.executable.report()["host_transfers"]["remote_loads"]["bytes"] == 32 * 4


def test_partials_and_the_memory_proportion_reach_the_compiler():
    def program(**setters):
        model = poptorch.inferenceModel(nn.Linear(256, 256).half(), options(**setters))
        model.compile(torch.ones(256, 256).half())
        return model.executable.report()

    plain, lean = program(), program(setAvailableMemoryProportion={"IPU0": 0.05})
    assert (
        program(Precision__setPartialsType=torch.half)["cycles"]["total"] < plain["cycles"]["total"]
    )
    assert lean["memory"]["peak_tile_bytes"] < plain["memory"]["peak_tile_bytes"]


def test_stochastic_rounding_is_right_on_average():
    model = poptorch.inferenceModel(
        lambda x: x.half(), options(Precision__enableStochasticRounding=True)
    )
    rounded = model(torch.full([4096], 1 + 2**-12)).double()
    assert (rounded.mean() - 1) * 2**12 == pytest.approx(1, abs=0.15)


def test_floating_point_exceptions():
    model = poptorch.inferenceModel(
        torch.log, options(Precision__enableFloatingPointExceptions=True)
    )
    with pytest.raises(poptorch.Error, match="log"):
        model(-torch.ones(1))


def test_synthetic_data_is_normal_and_needs_no_transfer():
    model = poptorch.inferenceModel(
        torch.neg, options(enableSyntheticData=True, deviceIterations=2)
    )
    assert model(torch.zeros(2048)).std() == pytest.approx(1, abs=0.1)
    assert (
        model.getLatency() == (0, 0, 0)
        and model.executable.report()["time"]["bytes_to_device"] == 0
    )


def test_profiling_writes_the_page(tmp_path):
    report_of(enableProfiling=tmp_path / "new")
    report_of(True, enableProfiling=tmp_path / "new", modelName="mine")
    pages = sorted(tmp_path.glob("new/*/report.html"))
    assert [page.parent.name for page in pages] == ["inference", "mine"]
    assert "first/linear" in pages[1].read_text()


def test_the_log_level():
    logger = logging.getLogger("ipuc.poptorch")
    for level, expected in ("ERR", logging.ERROR), (2, logging.INFO):
        poptorch.setLogLevel(level)
        assert logger.level == expected
    logger.setLevel(logging.NOTSET)
    with pytest.raises(ValueError, match="log level"):
        poptorch.setLogLevel(5)


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("DataLoaderMode", "Sync Async AsyncRebatched"),
        ("AutoStage", "SameAsIpu AutoIncrement"),
        ("OutputMode", "Final EveryN All Sum Default"),
        ("ReductionType", "Sum Mean NoReduction"),
        ("MeanReductionStrategy", "Running Post PostAndLoss"),
        ("SharingStrategy", "SharedMemory FileSystem Fork ForkServer"),
        ("ConnectionType", "Always OnDemand Never"),
        ("CommGroupType", "All Consecutive Orthogonal NoGrouping"),
        ("SyncPattern", "Full SinglePipeline ReplicaAndLadder"),
        ("Liveness", "AlwaysLive OffChipAfterFwd OffChipAfterFwdNoOverlap OffChipAfterEachPhase"),
        ("MultiConvPlanType", "Parallel Serial"),
        ("VariableRetrievalMode", "OnePerGroup AllReduceReplicas AllReplicas"),
    ],
)
def test_an_enum_counts_from_zero_and_pickles(name, members):
    kind = getattr(poptorch, name)
    assert [(x, x.name) for x in pickle.loads(pickle.dumps([*kind]))] == [
        *enumerate(members.split())
    ]


def test_the_errors_of_hardware_can_be_named():
    assert {poptorch.RecoverableError, poptorch.UnrecoverableError} < {
        *poptorch.Error.__subclasses__()
    }
    assert poptorch.RecoverableError("a").recovery_action == poptorch.Error("a").location == ""
