PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
LONG := test/frontend test/cli/test_generate.py test/cli/test_generate_pretrained.py \
	test/driver/test_mutation.py \
	test/passes/ipu/test_pipeline.py test/passes/ipu/test_recompute.py test/runtime/test_replicas.py

SAY_IF_NO_JAX := @$(BIN)/python -c 'import flax, optax' 2>/dev/null || \
	echo "JAX tests are skipped. For make test-long to run them: $(BIN)/pip install -e '.[dev-jax]'"

.PHONY: demo test test-long test-hub lint onnx-ops pytorch-ops gradients reference install

demo: $(INSTALLED)
	$(BIN)/ipuc run examples/small_cnn.onnx --dim batch=4 --random-inputs --compare
	$(BIN)/ipuc report examples/small_cnn.onnx --dim batch=4

test: $(INSTALLED)
	$(BIN)/lit -sv test/lit
	$(BIN)/pytest -q -n 2 $(LONG:%=--ignore=%) --ignore=test/test_hub.py
	$(SAY_IF_NO_JAX)

test-long: $(INSTALLED)
	$(BIN)/pytest -q -n 2 $(LONG)
	@$(BIN)/python -c 'import expecttest, onnxscript, torch, transformers' 2>/dev/null || \
		echo "PyTorch tests were skipped. To run them: $(BIN)/pip install -e '.[torch,dev-torch]'"
	$(SAY_IF_NO_JAX)

test-hub: $(INSTALLED)
	$(BIN)/pytest -q -rs test/test_hub.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

onnx-ops: $(INSTALLED)
	PYTHONPATH=test $(BIN)/python tools/generate_onnx_ops.py

pytorch-ops: $(INSTALLED)
	PYTHONPATH=test $(BIN)/python tools/generate_pytorch_ops.py

gradients: $(INSTALLED)
	PYTHONPATH=test $(BIN)/python tools/generate_gradients.py

reference: $(INSTALLED)
	$(BIN)/python tools/generate_reference.py
	$(BIN)/python tools/generate_popart_tables.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
