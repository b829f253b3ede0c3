// Runs GPT-2 on token ids. generate.py turns text into ids and back.
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilepack.h>
#include <time.h>

#include "sampler.h"
#include "session.h"
#include "support.h"

static const char usage[] =
    "Usage: gpt2 [OPTION...] FOLDER < IDS\n"
    "Continues the token ids on standard input with the model in FOLDER, one id a line.\n\n"
    "  --type TYPE      f32 (the default), f16, fast-f16, int8 or int4\n"
    "  --tokens N       the most tokens to add (100)\n"
    "  --temperature T  0 always takes the likeliest token (0.8)\n"
    "  --seed N         for the random choices (0)\n"
    "  --threads N      0 is one per processor (0)\n"
    "  --logits         instead, write the f32 logits of every position, in binary\n"
    "  --time ROUNDS    instead, write the seconds for the prompt and per token, a line a round\n";

static const char* const type_names[WEIGHT_TYPES] = {"f32", "f16", "fast-f16", "int8", "int4"};

struct options {
  const char* folder;
  enum weight_type type;
  size_t new_tokens;
  float temperature;
  size_t seed;
  size_t threads;
  bool logits;
  size_t rounds;
};

static bool parse_count(const char* name, const char* text, size_t limit, size_t* count) {
  char* end;
  *count = strtoull(text, &end, 10);
  return (end != text && *end == '\0' && text[0] != '-' && *count <= limit) ||
         fail("%s must be a whole number from 0 to %zu, not \"%s\"", name, limit, text);
}

static bool parse_temperature(const char* text, float* temperature) {
  char* end;
  *temperature = strtof(text, &end);
  return (end != text && *end == '\0' && *temperature >= 0 && *temperature <= 100) ||
         fail("--temperature must be from 0 to 100, not \"%s\"", text);
}

static bool parse_type(const char* text, enum weight_type* type) {
  for (*type = 0; *type < WEIGHT_TYPES; ++*type) {
    if (strcmp(text, type_names[*type]) == 0) return true;
  }
  return fail("--type must be f32, f16, fast-f16, int8 or int4, not \"%s\"", text);
}

static bool parse_options(int argc, char** argv, struct options* options) {
  static const struct option known[] = {
      {"type", required_argument, NULL, 'y'},        {"tokens", required_argument, NULL, 'n'},
      {"temperature", required_argument, NULL, 't'}, {"seed", required_argument, NULL, 's'},
      {"threads", required_argument, NULL, 'j'},     {"logits", no_argument, NULL, 'l'},
      {"time", required_argument, NULL, 'r'},        {NULL, 0, NULL, 0}};
  *options = (struct options){.new_tokens = 100, .temperature = 0.8f};
  int letter;
  while ((letter = getopt_long(argc, argv, "", known, NULL)) != -1 && letter != '?') {
    if (letter == 'l') options->logits = true;
    if ((letter == 'y' && !parse_type(optarg, &options->type)) ||
        (letter == 't' && !parse_temperature(optarg, &options->temperature)) ||
        (letter == 'n' && !parse_count("--tokens", optarg, UINT32_MAX, &options->new_tokens)) ||
        (letter == 's' && !parse_count("--seed", optarg, UINT32_MAX, &options->seed)) ||
        (letter == 'j' && !parse_count("--threads", optarg, 1024, &options->threads)) ||
        (letter == 'r' && !parse_count("--time", optarg, 1024, &options->rounds))) {
      return false;
    }
  }
  if (letter == '?' || optind != argc - 1) {
    fputs(usage, stderr);
    exit(2);
  }
  options->folder = argv[optind];
  return true;
}

struct prompt {
  size_t* tokens;
  size_t length;
};

static bool read_prompt(const struct config* config, struct prompt* prompt) {
  prompt->tokens = allocate(config->positions, sizeof *prompt->tokens);
  if (prompt->tokens == NULL) return false;
  char word[32];
  while (scanf("%31s", word) == 1) {
    if (prompt->length == config->positions) {
      return fail("the prompt is longer than the model's limit of %zu tokens", config->positions);
    }
    size_t* token = &prompt->tokens[prompt->length++];
    if (!parse_count("a token of this model", word, config->vocabulary - 1, token)) return false;
  }
  if (prompt->length > 0) return true;
  prompt->tokens[prompt->length++] = config->start_token;
  return config->start_token < config->vocabulary ||
         fail("the prompt is empty, and config.json has no bos_token_id to start from");
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool ends_text(const struct config* config, size_t token) {
  for (size_t i = 0; i < config->end_token_count; i++) {
    if (token == config->end_tokens[i]) return true;
  }
  return false;
}

static bool generate(struct session* session, struct prompt prompt, const struct options* options,
                     float* logits) {
  const struct config* config = &session->model->config;
  struct sampler sampler = sampler_create(options->temperature, (uint32_t)options->seed);
  size_t token;
  for (size_t i = 0; i < options->new_tokens; i++) {
    if (session->length == config->positions) {
      fprintf(stderr, "\ngpt2: stopped at the model's limit of %zu tokens\n", config->positions);
      break;
    }
    if (!session_run(session, prompt.tokens, prompt.length, 1, logits) ||
        !sampler_choose(&sampler, logits, config->vocabulary, &token)) {
      return false;
    }
    if (ends_text(config, token)) break;
    printf("%zu\n", token);
    if (fflush(stdout) != 0) return fail("cannot write to standard output");
    prompt = (struct prompt){&token, 1};
  }
  return true;
}

// Fills the session with the likeliest tokens, whether or not they end the text.
static bool time_rounds(struct session* session, struct prompt prompt, size_t rounds,
                        float* logits) {
  const size_t new_tokens = session->capacity - prompt.length;
  if (new_tokens == 0) return fail("--time needs room for at least one new token");
  struct sampler greedy = sampler_create(0, 0);
  for (size_t round = 0; round < rounds; round++) {
    session->length = 0;
    const double start = seconds_now();
    if (!session_run(session, prompt.tokens, prompt.length, 1, logits)) return false;
    const double middle = seconds_now();
    for (size_t i = 0, token; i < new_tokens; i++) {
      if (!sampler_choose(&greedy, logits, session->model->config.vocabulary, &token) ||
          !session_run(session, &token, 1, 1, logits)) {
        return false;
      }
    }
    printf("%.6f %.6f\n", middle - start, (seconds_now() - middle) / (double)new_tokens);
  }
  return true;
}

static bool write_logits(struct session* session, struct prompt prompt, float* logits) {
  const size_t count = prompt.length * session->model->config.vocabulary;
  return session_run(session, prompt.tokens, prompt.length, prompt.length, logits) &&
         ((fwrite(logits, sizeof *logits, count, stdout) == count && fflush(stdout) == 0) ||
          fail("cannot write to standard output"));
}

static bool run(const struct model* model, struct prompt prompt, const struct options* options) {
  const struct config* config = &model->config;
  size_t capacity = prompt.length + (options->logits ? 0 : options->new_tokens);
  if (capacity > config->positions) capacity = config->positions;
  const size_t logit_rows = options->logits ? prompt.length : 1;

  pthreadpool_t pool = pthreadpool_create(options->threads);
  if (pool == NULL) return fail("cannot start %zu threads", options->threads);
  float* logits = allocate(logit_rows, config->vocabulary * sizeof *logits);
  struct session session;
  const bool ok = session_create(&session, model, capacity, pool) && logits != NULL &&
                  (options->logits       ? write_logits(&session, prompt, logits)
                   : options->rounds > 0 ? time_rounds(&session, prompt, options->rounds, logits)
                                         : generate(&session, prompt, options, logits));
  session_free(&session);
  free(logits);
  pthreadpool_destroy(pool);
  return ok;
}

int main(int argc, char** argv) {
  struct options options;
  struct config config;
  struct prompt prompt = {NULL, 0};
  struct checkpoint* checkpoint = NULL;
  struct model model = {0};
  const bool ok =
      parse_options(argc, argv, &options) && xnn_initialize(NULL) == xnn_status_success &&
      config_read(options.folder, &config) && read_prompt(&config, &prompt) &&
      checkpoint_open(&checkpoint, options.folder) &&
      model_load(&model, &config, checkpoint, options.type) && run(&model, prompt, &options);
  if (!ok) fprintf(stderr, "gpt2: %s\n", tp_last_error());
  model_free(&model);
  checkpoint_close(checkpoint);
  free(prompt.tokens);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
