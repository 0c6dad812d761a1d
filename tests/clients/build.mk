# test-clients drives a split server with other people's clients: see docs/clients.md.
# They are many and large, so they have an environment of their own. ARGS are for pytest.

.PHONY: test-clients

CLIENTS  := build/clients
PROMTOOL ?= $(CLIENTS)/promtool

test-clients: all $(CLIENTS)/venv/ready $(PROMTOOL)
	PROMTOOL=$(abspath $(PROMTOOL)) $(CLIENTS)/venv/bin/pytest tests/clients $(ARGS)

$(CLIENTS)/venv/ready: tests/clients/requirements.txt | test-packages
	@echo "Installing the clients into $(@D)"
	@python3 -m venv $(@D) && $(@D)/bin/pip install -q --no-compile -r $< && touch $@

# Installing the package would start a Prometheus server, so it is only unpacked.
$(CLIENTS)/promtool: APT = apt-get -qq -o Dir::State::Lists=$$PWD -o Dir::Cache=$$PWD
$(CLIENTS)/promtool:
	@echo "Unpacking promtool from Debian's prometheus package"
	@rm -rf $@.apt && mkdir -p $@.apt/partial
	@cd $@.apt && $(APT) update && $(APT) download prometheus && dpkg-deb -x prometheus_*.deb root
	@cp $@.apt/root/usr/bin/promtool $@ && rm -rf $@.apt
