# TRIPOD+AI, paraphrased. `section` is the anchor of the section that answers an item, provided that the
# condition `requires` holds. `author_input` is what authors must add, unless the condition `complete_if` holds.
# sections/checklist.py defines the conditions. The keys of `with_groups` apply under leave-one-group-out validation.

Title and abstract:
  1: {description: "A title that identifies the study type, the target population and the outcome"}
  2: {description: A structured abstract}
Introduction:
  3a: {description: "Healthcare context, rationale for the model, and existing models"}
  3b: {description: "Target population, intended use in the care pathway, and intended users"}
  3c: {description: Known health inequalities between sociodemographic groups}
  4: {description: "Objectives, and whether a model is developed, validated or both"}
Methods:
  5a: {description: Data sources and the rationale for each, section: methods, requires: study, author_input: why it is representative}
  5b: {description: Start and end dates of accrual and follow-up, section: methods, requires: dates, author_input: the exact dates and the end of follow-up}
  6a: {description: "Setting, and the number and location of centres", section: methods, requires: study, author_input: the type of hospital and its location}
  6b: {description: Eligibility criteria, section: methods, requires: eligibility, author_input: how cases entered the source data}
  6c: {description: "Treatments received, and how they were handled"}
  7: {description: "Data preprocessing and quality checks, and whether they were similar across groups", section: data, author_input: any cleaning before export and any differences between groups}
  8a: {description: "Outcome definition, time horizon and method of assessment", section: methods, requires: study, author_input: why it was chosen}
  8b: {description: "Outcome assessors, if assessment was subjective"}
  8c: {description: Any blinding of outcome assessment}
  9a: {description: Selection of candidate predictors, section: data, requires: left_out, author_input: the clinical reasons}
  9b: {description: "Predictor definitions, and how and when each was measured", section: methods, requires: study, author_input: how each was measured}
  9c: {description: "Predictor assessors, if measurement was subjective"}
  10: {description: "How the sample size was determined, and its justification", section: sample-size, author_input: how the size was determined and whether it is sufficient for the evaluation}
  11: {description: Handling of missing data, section: methods, requires: development}
  12a: {description: Partitioning of the data for development and evaluation, section: methods, requires: development}
  12b: {description: Transformation and rescaling of predictors, section: specification, author_input: the transformations that those tables omit, complete_if: all_transformations}
  12c: {description: "Model types, hyperparameter tuning and internal validation", section: methods, requires: development, author_input: why these model types were chosen}
  12d: {description: Handling of heterogeneity between hospitals or other clusters, section: sites, requires: several_sites, author_input: any clusters within a site, with_groups: {section: groups, requires: always, complete_if: always}}
  12e: {description: Measures and plots used to evaluate and compare models, section: methods}
  12f: {description: "Any model updating, such as recalibration", section: sites, requires: recalibration}
  12g: {description: How the predictions under evaluation were computed, section: methods, requires: study, author_input: the location of the model and code}
  13: {description: "Any handling of class imbalance, and subsequent recalibration", section: methods, requires: development}
  14: {description: Approach to fairness, section: subgroups, requires: subgroups, author_input: the rationale for these groups}
  15: {description: "Model output, and how any thresholds were selected", section: thresholds, author_input: why the thresholds suit the clinical use}
  16: {description: Differences between the development and evaluation data, section: sites, requires: site_differences, author_input: differences in setting and eligibility}
  17: {description: "Ethical approval, and consent or its waiver"}
Open science:
  18a: {description: Funding and the role of the funders}
  18b: {description: Conflicts of interest}
  18c: {description: "Availability of the protocol, or that there is none"}
  18d: {description: "The study’s registration, or that there is none"}
  18e: {description: Data availability}
  18f: {description: Code availability, section: provenance, author_input: its location}
Patient and public involvement:
  19: {description: "Patient and public involvement, or that there was none"}
Results:
  20a: {description: "The flow of participants, with and without the outcome", section: cohort, requires: study_results}
  20b: {description: "Participant characteristics, outcomes and missing data, for each source", section: cohort, requires: study_results, author_input: the key dates and treatments}
  20c: {description: Distribution of key predictors in the evaluation and development data, section: cohort, requires: evaluation_set}
  21: {description: Numbers of participants and events in each analysis, section: cohort, requires: results, author_input: those used in tuning, complete_if: no_development}
  22: {description: "Full model specification, in a form that others can use", section: specification, author_input: the location of the recommended model’s bundle, complete_if: full_model}
  23a: {description: "Performance with confidence intervals, including key subgroups", section: discrimination, requires: results, author_input: the results in subgroups, complete_if: subgroups}
  23b: {description: Heterogeneity in performance between hospitals or other clusters, section: sites, requires: several_sites, with_groups: {section: groups, requires: always}}
  24: {description: Results of any model updating, section: sites, requires: recalibration, author_input: the updated model}
Discussion:
  25: {description: "Interpretation, including fairness, in the context of previous studies", section: verdict, requires: results, author_input: the interpretation}
  26: {description: "Limitations, and their effects on bias, precision and generalisability", section: verdict, requires: results, author_input: those of the data}
  27a: {description: Handling of poor-quality or unavailable inputs in practice, section: robustness, requires: absent_inputs, author_input: the local procedure}
  27b: {description: User interaction and expertise required}
  27c: {description: Next steps for research}
