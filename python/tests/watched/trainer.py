"""Fine-tunes a pretrained DistilGPT2 for four steps with the Hugging Face Trainer."""

import inspect
import tempfile

import transformers

NAME = "distilbert/distilgpt2"
words = transformers.AutoTokenizer.from_pretrained(NAME)(
    inspect.getsource(tempfile)[:3000]
).input_ids
rows = [words[start : start + 32] for start in range(0, 512, 32)]
with tempfile.TemporaryDirectory() as folder:
    options = transformers.TrainingArguments(
        folder, max_steps=4, per_device_train_batch_size=2, save_strategy="no", use_cpu=True
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME)
    data = [{"input_ids": row, "labels": row} for row in rows]
    trainer = transformers.Trainer(model, options, train_dataset=data)
    trainer.remove_callback(transformers.ProgressCallback)  # It prints times.
    loss = trainer.train().training_loss
if trainer.is_world_process_zero():
    print(loss.hex())
