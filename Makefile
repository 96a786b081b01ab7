PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
RUN := $(BIN)/python

.PHONY: demo grade test test-peers lint contract examples fuzz pitfalls mutate mutate-all bench bench-large

# Train on Python's reference manual, then evaluate.
demo: $(VENV)/with-test
	$(RUN) course/demo.py

# The course's report card: the contract, the graded tests, the pitfalls and the mutation score.
grade: $(VENV)/with-dev
	@$(RUN) course/grade.py

# Needs no compiler and no download beyond numpy and pytest.
test: $(VENV)/with-test
	$(RUN) -m pytest -q

# Against other toolkits and the optional extras. Compiles KenLM, and needs Boost and IRSTLM.
test-peers: $(VENV)/with-peers $(VENV)/bare-peers
	$(RUN) -m pytest -q python/tests/peers

lint: $(VENV)/with-dev
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

# The class matches its stub, and the golden values match the oracle.
contract: $(VENV)/with-dev
	MYPYPATH=course/contracts/py $(RUN) -m mypy.stubtest tinyllm.lm.ngram --ignore-missing-stub
	$(RUN) course/oracle/L2.1/kn_golden.py --check

# Runs the examples in the README and the manual. The recipes need more, and have .ci/recipes.
examples: $(VENV)/with-test
	$(RUN) python/tests/examples.py README.md $(filter-out %/recipes.md,$(wildcard course/docs/*.md))

# 100,000 inputs for each parser, under a cap on memory and time.
fuzz: $(VENV)/with-fuzz
	for parser in safetensors model_file token_file arpa directory compiled quantized version_1 \
			probing trie small_trie phrases csv_table tsv_table json_lines word_list; do \
		$(RUN) python/tests/formats/test_fuzz.py $$parser || exit 1; \
	done

pitfalls: $(VENV)/with-test
	$(RUN) course/mutants/plant.py

mutate: $(VENV)/with-dev pitfalls
	$(RUN) course/mutants/mutate.py graded core

# Everything but the command line. Needs a compiler, and about 70 minutes on two cores.
mutate-all: $(VENV)/with-dev $(VENV)/with-peers
	$(RUN) course/mutants/mutate.py core others

# Side by side with KenLM. For chosen rows: make bench ARGS="--words 1 --only calls"
# Against an earlier commit instead: make bench ARGS="--against COMMIT"
bench: $(VENV)/with-bench $(VENV)/bare-peers
	$(RUN) python/benchmarks/bench.py $(ARGS)

# Corpora larger than the memory budget. Needs 50 GB of disk, and about 20 minutes.
bench-large: $(VENV)/with-bench
	$(RUN) python/benchmarks/large.py

$(VENV)/ready:
	$(PYTHON) -m venv $(VENV)
	touch $@

# Two peers that pip cannot install as they are. pyctcdecode asks for numpy 1, and KenLM's module
# must be built anew.
$(VENV)/bare-peers: $(VENV)/ready
	$(RUN) -m pip install -q --no-deps pyctcdecode==0.5.0 pygtrie cython
	$(RUN) python/benchmarks/peers.py
	touch $@

$(VENV)/with-%: pyproject.toml $(VENV)/ready
	$(RUN) -m pip install -q -e ".[$*]"
	touch $@
